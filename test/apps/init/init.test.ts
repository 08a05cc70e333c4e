import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { CLUSTER_MANIFESTS, WORKFLOWS } from "#apps/init/template-files.ts";
import { loadSetup } from "#spec/settings/read-settings.ts";
import { runGit } from "../../support/github/repository.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { FLAGS, pathsOf, runInit } from "./new-repository.ts";

test("init writes workflows that use only the released actions, on the team's branch", async () => {
  const cwd = scratchFolder();
  runGit(cwd, ["init", "--initial-branch=trunk"]);
  expect(
    await paddock(["init", "--actions", "team/paddock@v1.2.3"], { cwd }),
  ).toMatchObject({
    status: 0,
    stdout: expect.not.stringContaining("--actions"),
  });
  const folder = join(cwd, ".github/workflows");
  const workflows = readdirSync(folder).map((name) =>
    parse(readFileSync(join(folder, name), "utf8")),
  );
  const used = workflows.flatMap(({ jobs }) =>
    Object.values<{ steps?: { uses: string }[] }>(jobs).flatMap(
      ({ steps = [] }) => steps.map(({ uses }) => uses),
    ),
  );
  const shipped = readdirSync("dist/actions").map(
    (name) => `team/paddock/actions/${name.replace(".js", "")}@v1.2.3`,
  );
  expect(new Set(used)).toEqual(new Set(shipped));
  expect(workflows.at(-1).on).toMatchObject({
    push: { branches: ["trunk"] },
    pull_request_target: { branches: ["trunk"] },
  });
  expect(
    (await paddock(["validate", "submissions/examples/smollm2.yaml"], { cwd }))
      .status,
  ).toBe(0);
});

test("init gives OIDC rights to the team's branch, whatever its name", async () => {
  const cwd = scratchFolder();
  const ref = 'refs/heads/a"#$&';
  runGit(cwd, ["init", '--initial-branch=a"#$&']);
  await paddock(["init"], { cwd });
  const read = (name: string) =>
    parse(readFileSync(join(cwd, "cluster/oidc", name), "utf8"));
  expect(readdirSync(join(cwd, "cluster/oidc"))).toEqual(
    readdirSync("cluster/oidc"),
  );
  expect(read("rbac.yaml").subjects).toMatchObject([
    { name: `paddock:${ref}` },
  ]);
  expect(
    read("aws-trust-policy.json").Statement[0].Condition.StringEquals,
  ).toMatchObject({ "token.actions.githubusercontent.com:ref": ref });
});

test("init overwrites nothing, and says what it kept", async () => {
  const cwd = scratchFolder();
  const theirs = writeFile(
    cwd,
    "models/.github/workflows/check.yml",
    "name: Ours",
  );
  writeFile(cwd, "models/paddock.yml", "quantization: none");
  const init = () => runInit(["models"], { cwd });
  const first = await init();
  expect(pathsOf(first, "kept")).toEqual([
    ".github/workflows/check.yml",
    "paddock.yaml",
  ]);
  expect(first.warnings).toContainEqual(expect.stringContaining("kept"));
  expect(pathsOf(await init(), "unchanged")).toEqual(pathsOf(first, "written"));
  expect(readFileSync(theirs, "utf8")).toBe("name: Ours");
});

test("with no terminal and no flags, init writes what it can and names the flags, which then complete it", async () => {
  const cwd = scratchFolder();
  const first = await runInit([], { cwd });
  expect(pathsOf(first, "written")).toContain(
    "submissions/examples/smollm2.yaml",
  );
  expect(pathsOf(first, "skipped")).toEqual([
    ...WORKFLOWS,
    "cluster/store-policy.json",
    "cluster/gateway/store-policy.json",
  ]);
  expect(first.warnings.join("\n")).toMatch(
    /--actions[^]*--store[^]*GH_TOKEN.*--yes/,
  );

  const second = await runInit(
    [
      ...FLAGS,
      "--region=true",
      "--endpoint=https://store.example",
      "--gpu-memory=24",
      "--platform=kserve",
    ],
    { cwd },
  );
  expect(pathsOf(second, "written")).toEqual([
    ...WORKFLOWS,
    "cluster/store-policy.json",
    "cluster/gateway/store-policy.json",
  ]);
  expect(second.warnings).toContainEqual(expect.stringContaining("--context"));
  expect(await loadSetup(join(cwd, "paddock.yaml"))).toMatchObject({
    hasClusters: true,
    settings: {
      store: {
        url: "s3://team/weights",
        region: "true",
        endpoint: "https://store.example",
      },
      clusters: { main: { platform: "kserve", gpu: { memory_gib: 24 } } },
    },
  });

  const third = await runInit(["--store=s3://other"], { cwd });
  expect(pathsOf(third, "kept")).toEqual(["paddock.yaml"]);
  expect(third.warnings).toContainEqual(
    expect.stringContaining("were not used"),
  );
});

test("the kustomization has the manifests that init applies", () => {
  const { resources } = parse(
    readFileSync("cluster/kustomization.yaml", "utf8"),
  );
  expect(resources.map((path: string) => `cluster/${path}`)).toEqual(
    CLUSTER_MANIFESTS,
  );
});

test.for([
  ["--store=team/weights", "s3://team-models/weights"],
  [`--store=s3://${"a".repeat(251)}`, "at most 255"],
  ["--endpoint=https://a:b@store.example", "without credentials"],
  ["--region=a: b", "us-east-1"],
  ["--gpu-memory=80GB", "from 1 to 1024"],
  ["--platform=knative", "deployment, kserve"],
] as const)(
  "init refuses %s before it writes anything",
  async ([flag, fix]) => {
    const cwd = scratchFolder();
    expect(await paddock(["init", flag], { cwd })).toMatchObject({
      status: 2,
      stderr: expect.stringContaining(fix),
    });
    expect(readdirSync(cwd)).toEqual([]);
  },
);
