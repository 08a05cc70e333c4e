import { cpSync, existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { applyPatch } from "diff";
import { expect, test } from "vitest";
import { chooseActions } from "#apps/init/choose-actions.ts";
import { LEDGER } from "#apps/init/ledger.ts";
import { SUBMIT, SYNC, WORKFLOWS } from "#apps/init/template-files.ts";
import { fingerprintOf } from "#apps/init/templates.ts";
import { FIXTURE, readFolder } from "../../release/fixture.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { pathsOf, runInit } from "./new-repository.ts";

const ACTIONS = "--actions=team/paddock@v0.1.0";
const POLICIES = [
  "cluster/store-policy.json",
  "cluster/gateway/store-policy.json",
];
const CHECK = ".github/workflows/check.yml";

const read = (cwd: string, path: string) =>
  readFileSync(join(cwd, path), "utf8");

function edit(cwd: string, path: string, change: (text: string) => string) {
  writeFile(cwd, path, change(read(cwd, path)));
}

/** Older files, with the ledger that a release keeps of them. */
function released(change = (text: string) => text) {
  const cwd = scratchFolder();
  cpSync(`${FIXTURE}/init`, cwd, { recursive: true });
  const files: Record<string, string> = {};
  for (const path of readFolder(cwd).keys()) {
    const text = read(cwd, path).replaceAll("OWNER/", "team/");
    files[path] = fingerprintOf(text, "main");
    writeFile(cwd, path, change(text));
  }
  writeFile(cwd, LEDGER, JSON.stringify({ files }));
  return cwd;
}

async function fresh(...args: string[]) {
  const cwd = scratchFolder();
  await runInit(args, { cwd });
  return cwd;
}

function managedIn(cwd: string) {
  return Object.fromEntries(
    [...readFolder(cwd)]
      .filter(([path]) => /^(\.github\/workflows|cluster|schemas)\//.test(path))
      .map(([path, bytes]) => [path, String(bytes).replaceAll("\r\n", "\n")]),
  );
}

test("the release's files become today's, on the team's branch and actions, with its line endings", async () => {
  const cwd = released((text) =>
    text
      .replaceAll("team/paddock", "acme/fork")
      .replaceAll('["main"]', '["trunk"]')
      .replaceAll("\n", "\r\n"),
  );
  const settings = read(cwd, "paddock.yaml");
  const result = await runInit(["--upgrade"], { cwd });
  expect(result).toMatchObject({
    actions: "acme/fork@v0.1.0",
    branch: "trunk",
  });
  expect(pathsOf(result, "kept")).toEqual([]);
  expect(managedIn(cwd)).toEqual(
    managedIn(await fresh("--actions=acme/fork@v0.1.0", "--branch=trunk")),
  );
  expect(read(cwd, SYNC)).not.toMatch(/[^\r]\n/);
  expect(read(cwd, "paddock.yaml")).toBe(settings);

  const again = await runInit(["--upgrade"], { cwd });
  expect(again.warnings).toEqual([]);
  expect(pathsOf(again, "unchanged")).toHaveLength(
    again.files.length - POLICIES.length,
  );
  expect(pathsOf(again, "skipped"), "there is no store yet").toEqual(POLICIES);
});

test("an upgrade shows the difference of what it updates, and of what the team changed and keeps", async () => {
  const cwd = released();
  edit(cwd, "cluster/rbac.yaml", (text) => `${text}# Ours\n`);
  rmSync(join(cwd, CHECK));
  const [rbac, sync] = [read(cwd, "cluster/rbac.yaml"), read(cwd, SYNC)];
  const { stdout } = await paddock(["init", "--upgrade"], { cwd });
  expect(read(cwd, "cluster/rbac.yaml")).toBe(rbac);
  expect(existsSync(join(cwd, CHECK))).toBe(false);
  expect(stdout).toMatch(
    /^Not applied:\n--- a\/cluster\/rbac.yaml\n[^]*^-# Ours$/m,
  );
  const patch =
    /^Applied:\n(--- a\/.github\/workflows\/sync.yml\n[^]*?)\nApplied/m.exec(
      stdout,
    );
  expect(applyPatch(sync, patch?.[1] ?? "")).toBe(read(cwd, SYNC));

  const again = await runInit(["--upgrade"], { cwd });
  expect(pathsOf(again, "kept")).toEqual(["cluster/rbac.yaml"]);
  expect(pathsOf(again, "skipped")).toEqual([CHECK, ...POLICIES]);
});

test.for([SYNC, SUBMIT])(
  "a changed %s keeps the workflow that must match it",
  async (path) => {
    const cwd = released();
    edit(cwd, path, (text) => `# Ours\n${text}`);
    const result = await runInit(["--upgrade"], { cwd });
    expect(pathsOf(result, "kept")).toEqual([SUBMIT, SYNC]);
    expect(pathsOf(result, "updated")).toContain(CHECK);
    expect(result.warnings).toContainEqual(
      expect.stringContaining(`must match ${path}`),
    );
  },
);

test("a difference hides the keys that the team has filled in", async () => {
  const cwd = released();
  const path = "cluster/store-secret.yaml";
  edit(cwd, path, (text) =>
    text.replace("KEY: REPLACE_ME", "KEY: the-pods-key"),
  );
  const { files } = await runInit(["--upgrade"], { cwd });
  expect(files.find((file) => file.path === path)?.diff).toContain(
    "-  AWS_SECRET_ACCESS_KEY: ***\n",
  );
});

test("one action that the team has pinned is a change", async () => {
  const cwd = released();
  edit(cwd, SYNC, (text) => text.replace("score@v0.1.0", "score@0123abc"));
  expect(pathsOf(await runInit(["--upgrade"], { cwd }), "kept")).toContain(
    SYNC,
  );
});

test("without a ledger, an upgrade keeps every file that differs from today's", async () => {
  const cwd = released();
  rmSync(join(cwd, LEDGER));
  expect(pathsOf(await runInit(["--upgrade"], { cwd }), "kept")).toEqual(
    expect.arrayContaining([...WORKFLOWS]),
  );
});

test("a plain init in the release's repository does not hide its files from an upgrade", async () => {
  const cwd = released();
  expect(pathsOf(await runInit([], { cwd }), "updated")).toEqual([LEDGER]);
  await runInit(["--upgrade", "--branch=next"], { cwd });
  expect(read(cwd, SYNC)).toContain('branches: ["next"]');
  expect(read(cwd, CHECK)).toBe(read(await fresh(ACTIONS), CHECK));
});

test("a later release's files are recognized by the ledger", async () => {
  const cwd = await fresh(ACTIONS);
  const today = read(cwd, SYNC);
  const ledger = JSON.parse(read(cwd, LEDGER));
  expect(ledger.files[SYNC]).toBe(fingerprintOf(today, "main"));
  edit(cwd, SYNC, (text) => `# As another release has it\n${text}`);
  ledger.files[SYNC] = fingerprintOf(read(cwd, SYNC), "main");
  writeFile(cwd, LEDGER, JSON.stringify(ledger));
  // The team's change is to a template that is current, so it holds nothing back.
  edit(cwd, SUBMIT, (text) => `# Ours\n${text}`);
  expect(pathsOf(await runInit(["--upgrade"], { cwd }), "kept")).toEqual([
    SUBMIT,
  ]);
  expect(read(cwd, SYNC)).toBe(today);
});

test.for([
  ["acme/fork@v0.1.0", "acme/fork@v2.0.0"],
  ["acme/fork@0123abc", "acme/fork@0123abc"],
] as const)("release 2.0.0 upgrades the actions %s to %s", ([used, wanted]) => {
  const texts = new Map([
    [SYNC, `uses: ${used.replace("@", "/actions/plan@")}`],
  ]);
  const releases = { given: undefined, built: "makers/paddock@v2.0.0" };
  expect(
    chooseActions({ texts, hasOtherSettings: false }, SYNC, releases, true),
  ).toBe(wanted);
});

test.for([
  [{}, "none of Paddock's files"],
  [{ [SYNC]: "", [LEDGER]: "<<<<<<< HEAD" }, "Restore it from git"],
] as const)(
  "an upgrade of %j fails, and writes nothing",
  async ([files, message]) => {
    const cwd = scratchFolder();
    for (const [path, text] of Object.entries<string>(files)) {
      writeFile(cwd, path, text);
    }
    const before = readFolder(cwd);
    expect(await paddock(["init", "--upgrade"], { cwd })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(message),
    });
    expect(readFolder(cwd)).toEqual(before);
  },
);
