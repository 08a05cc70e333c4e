import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder, writeFile } from "../support/paddock.ts";

/** What the project's linter says of one file under actions/lib. */
function lint(path: string, code: string) {
  const cwd = scratchFolder();
  const config = readFileSync(".oxlintrc.json", "utf8");
  writeFile(
    cwd,
    ".oxlintrc.json",
    config.replace("./scripts", resolve("scripts")),
  );
  writeFile(cwd, `actions/lib/${path}`, code);
  return spawnSync(resolve("node_modules/.bin/oxlint"), ["--format=unix"], {
    cwd,
    encoding: "utf8",
  });
}

test.each([
  ["up a layer", "base/a.ts", 'export * from "#apps/sync/b.ts";'],
  [
    "to a later sibling, as a cycle needs",
    "pipeline/record/a.ts",
    'import type { B } from "../planner/b.ts";\nexport type A = B[];',
  ],
  [
    "up at run time",
    "spec/settings/a.ts",
    'await import("../../connect/b.ts");',
  ],
  [
    "out of actions/lib",
    "connect/a.ts",
    'export { b } from "../../../test/b.ts";',
  ],
])("the linter refuses an import that points %s", (_, path, code) => {
  expect(lint(path, code)).toMatchObject({
    status: 1,
    stdout: expect.stringContaining("which is not below it"),
  });
});

test("the linter refuses a folder that is in no layer", () => {
  expect(lint("utils/a.ts", "export const a = 1;").stdout).toContain(
    "utils has no place in the layers",
  );
});

test("the linter takes an import that points down", () => {
  const code = 'export * from "../record/b.ts";';
  expect(lint("pipeline/planner/a.ts", code).status).toBe(0);
});
