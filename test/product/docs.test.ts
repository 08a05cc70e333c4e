import { existsSync, readFileSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { readSetup } from "#spec/settings/read-settings.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { readSubmission } from "#spec/submission/read-submission.ts";
import { actionReadmes } from "../../scripts/action-readmes.ts";

const PAGES = [
  "README.md",
  "CHANGELOG.md",
  ...readdirSync("docs").map((name) => `docs/${name}`),
  ...Object.keys(actionReadmes()),
];
const read = (path: string) => readFileSync(path, "utf8");
const matches = (text: string, pattern: RegExp) =>
  [...text.matchAll(pattern)].map(([, first = ""]) => first);

test("every YAML example is a valid submission or valid settings", () => {
  const examples = PAGES.flatMap((page) =>
    matches(read(page), /^```yaml\n([^]*?)^```/gm),
  );
  const uncommented = read("paddock.yaml").replaceAll(/^# (?=[a-z]+:| )/gm, "");
  const problems = [...examples, uncommented].flatMap((text) => {
    const { errors, warnings } = /^(model_repo|submission_type):/m.test(text)
      ? readSubmission(
          text,
          settingsSchema.parse({ gateway: { cluster: "default" } }),
        )
      : readSetup(text);
    return [...errors, ...warnings].map(
      ({ message }) => `${message} in ${text}`,
    );
  });
  expect(examples.length).toBeGreaterThan(5);
  expect(problems).toEqual([]);
});

test("every link leads to a file, and to a heading in it", () => {
  const broken = PAGES.flatMap((page) =>
    matches(read(page), /\]\((?!https?:)([^)]+)\)/g).filter((link) => {
      const [path, anchor] = link.split("#");
      const target = path ? join(dirname(page), path) : page;
      const anchors = () =>
        matches(read(target), /^#+ (.+)/gm).map((title) =>
          title
            .toLowerCase()
            .replaceAll(/[^\w -]/g, "")
            .replaceAll(" ", "-"),
        );
      return (
        !existsSync(target) ||
        (anchor !== undefined && !anchors().includes(anchor))
      );
    }),
  );
  expect(broken).toEqual([]);
});

test("every source path in the docs exists", () => {
  const missing = PAGES.flatMap((page) =>
    matches(read(page), /`([\w/.-]+\/[\w.-]+\.(?:ts|js|py))`/g).filter(
      (path) =>
        !path.startsWith("dist/") &&
        !existsSync(path) &&
        !existsSync(`actions/lib/${path}`),
    ),
  );
  expect(missing).toEqual([]);
});
