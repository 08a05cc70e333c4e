import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync } from "node:fs";
import { join, resolve } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { GitHub } from "#adapters/github/github.ts";
import { checkActions } from "#apps/doctor/actions.ts";
import { actionsInWorkflows } from "#apps/doctor/workflows.ts";
import { runProgram } from "#base/io/run-program.ts";
import { expect, onTestFinished, test } from "vitest";
import { readSettings } from "#spec/settings/read-settings.ts";
import { readFolder } from "../../release/fixture.ts";
import { runGit } from "../../support/github/repository.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { findProgram } from "../../support/programs.ts";
import {
  ADMINISTRATOR,
  FLAGS,
  newRepository,
  runInit,
} from "./new-repository.ts";

const YES = [...FLAGS, "--yes"];
const script =
  process.platform === "linux"
    ? findProgram("script", "install util-linux")
    : undefined;

test("init shows its plan, sets GitHub up, commits only its own files, and then has nothing left to do", async () => {
  const { github, cwd, env, writes } = await newRepository();
  writeFile(cwd, "notes.txt", "Mine");
  runGit(cwd, ["add", "notes.txt"]);
  const { stdout, stderr } = await paddock(["init", ...YES], { cwd, env });
  expect(stderr).toMatch(
    /^Paddock will:\n {2}- create the label paddock:preview in team\/models\n/,
  );
  const { setup } = github;
  expect(setup).toMatchObject({
    labels: ["paddock:preview"],
    environments: new Map([["paddock", ["main"]]]),
    deployKeys: [{ read_only: false }],
  });
  const { PADDOCK_DEPLOY_KEY: key = "", ...keys } = Object.fromEntries(
    setup.secretValues,
  );
  expect(keys).toEqual({
    AWS_ACCESS_KEY_ID: "the-jobs-id",
    AWS_SECRET_ACCESS_KEY: "the-jobs-key",
  });
  const keyFile = writeFile(scratchFolder(), "key", key);
  chmodSync(keyFile, 0o600);
  expect(String(execFileSync("ssh-keygen", ["-y", "-f", keyFile])).trim()).toBe(
    setup.deployKeys[0]?.key,
  );
  const visible = [stdout, stderr, ...readFolder(cwd).values()].join();
  const secrets = [env.GH_TOKEN, ...Object.values(keys), "PRIVATE KEY"];
  expect(secrets.filter((secret) => visible.includes(secret))).toEqual([]);
  expect(runGit(cwd, ["status", "--porcelain"]).trim()).toBe("A  notes.txt");

  const count = writes().length;
  expect((await runInit(YES, { cwd, env })).steps).toEqual([]);
  expect(writes()).toHaveLength(count);
});

test("without --yes or a terminal, init only lists its steps", async () => {
  const { cwd, env, writes } = await newRepository();
  const head = runGit(cwd, ["rev-parse", "HEAD"]);
  const { steps, warnings } = await runInit(FLAGS, { cwd, env });
  expect(steps.map(({ outcome }) => outcome)).toEqual(Array(6).fill("planned"));
  expect(warnings.at(-1)).toContain("--yes");
  expect(writes()).toEqual([]);
  expect(runGit(cwd, ["rev-parse", "HEAD"])).toBe(head);
});

test("init leaves existing secrets and keys alone, also the repository's", async () => {
  const { github, cwd, env } = await newRepository();
  const { setup } = github;
  setup.environments.set("paddock", ["main"]);
  setup.secrets.environment.push("AWS_ACCESS_KEY_ID");
  setup.secrets.repository.push("AWS_SECRET_ACCESS_KEY");
  setup.deployKeys.push({ title: "Flux", read_only: false });
  const { warnings } = await runInit(YES, { cwd, env });
  expect(setup.secretValues.size).toBe(0);
  expect(setup.deployKeys).toHaveLength(1);
  expect(warnings).toContainEqual(
    expect.stringMatching(/No deploy key was added.*Flux/),
  );
});

test.for([
  [
    "an environment that is open to all",
    { environments: new Map([["paddock", "all"]]) },
  ],
  [
    "an environment that admits another branch",
    { environments: new Map([["paddock", ["main", "dev"]]]) },
  ],
  ["a plan without branch limits", { isFreePlan: true }],
] as const)(
  "%s gets no secret and no key, and the manual fix",
  async ([, changes]) => {
    const { github, cwd, env } = await newRepository();
    Object.assign(github.setup, changes);
    const { warnings } = await runInit(YES, { cwd, env });
    expect(github.setup).toMatchObject({
      labels: ["paddock:preview"],
      deployKeys: [],
      secrets: { environment: [] },
    });
    expect(warnings).toContainEqual(
      expect.stringContaining("In Settings > Environments, limit paddock"),
    );
  },
);

test("a token without rights gives warnings, and a better one finishes the work", async () => {
  const { github, cwd, env } = await newRepository();
  const GH_TOKEN = github.token({
    ...ADMINISTRATOR,
    administration: "read",
    issues: "read",
  });
  const { warnings } = await runInit(YES, { cwd, env: { ...env, GH_TOKEN } });
  expect(warnings).toContainEqual(
    expect.stringMatching(/^Could not create the label.*gh label create/),
  );
  const { steps } = await runInit(["--yes"], { cwd, env });
  expect(steps.map(({ outcome }) => outcome)).toEqual(Array(5).fill("done"));
});

test("a deploy key whose secret is refused is removed again", async () => {
  const { github, cwd, env } = await newRepository();
  github.setup.refusesSecrets = true;
  const { warnings } = await runInit(YES, { cwd, env });
  expect(github.setup.deployKeys).toEqual([]);
  expect(warnings).toContainEqual(
    expect.stringMatching(/^Could not set the secret PADDOCK_DEPLOY_KEY/),
  );
});

test("an organization's ban on deploy keys is named, with its setting", async () => {
  const { github, cwd, env } = await newRepository();
  github.setup.allowsDeployKeys = false;
  const { warnings } = await runInit(YES, { cwd, env });
  expect(warnings).toContainEqual(
    expect.stringContaining(
      "Organization settings > Member privileges > Deploy keys",
    ),
  );
  expect(github.setup.secrets.environment).not.toContain("PADDOCK_DEPLOY_KEY");
});

test("the push works as printed, although gh's helper prefers GH_TOKEN, which may not push", async () => {
  const { github, cwd, env } = await newRepository();
  const { next } = await runInit(YES, { cwd, env });
  const login = github.token({ contents: "write" });
  const helper = `!f() { echo username=x-access-token; echo "password=\${GH_TOKEN:-${login}}"; }; f`;
  runGit(cwd, ["config", "credential.helper", helper]);
  runGit(cwd, [
    "config",
    "remote.origin.url",
    `${github.env.GITHUB_SERVER_URL}/team/models`,
  ]);
  const shell = (line = "") =>
    runProgram("sh", ["-c", `cd "$0" && ${line}`, cwd], { env });
  expect((await shell("git push origin HEAD")).stderr).toContain("403");
  expect((await shell(next.find((line) => line.includes("git push")))).ok).toBe(
    true,
  );
  expect(github.read("paddock.yaml")).toContain("s3://team/weights");
  expect(next.at(-1)).toBe("unset GH_TOKEN");
});

test.for([
  [{ allowed_actions: "local_only" }, [], "team/paddock@v1", "ok"],
  [
    { allowed_actions: "local_only" },
    [],
    "other/paddock@v1",
    "failed .*do not allow",
  ],
  [
    { allowed_actions: "selected" },
    ["other/else@*"],
    "other/paddock@v1",
    "failed .*allow other/paddock/",
  ],
  [{ allowed_actions: "selected" }, ["other/*"], "other/paddock@v1", "ok"],
  [
    { allowed_actions: "selected" },
    ["*", "!other/paddock@v1"],
    "other/paddock@v1",
    "failed",
  ],
  [
    { sha_pinning_required: true },
    [],
    "team/paddock@v1",
    "failed .*full commit SHA",
  ],
  [{ sha_pinning_required: true }, [], `team/paddock@${"a".repeat(40)}`, "ok"],
  [{}, [], "team/closed@v1", "failed .*no other repository"],
  [{}, [], "team/opened@v1", "ok"],
  [{}, [], "team/hidden@v1", "warning .*cannot tell"],
] as const)(
  "doctor says whether actions load: %j %j %s",
  async ([policy, patterns, actions, verdict]) => {
    const { github, cwd, env } = await newRepository();
    Object.assign(github.setup, {
      actionsPolicy: policy,
      allowedActions: patterns,
    });
    github.setup.shared
      .set("other/paddock", "public")
      .set("team/closed", "none")
      .set("team/opened", "organization");
    await runInit([`--actions=${actions}`], { cwd });
    const dead = "http://127.0.0.1:1";
    const access = {
      apiUrl: env.GITHUB_API_URL,
      serverUrl: dead,
      repository: "team/models",
      token: env.GH_TOKEN,
      proxies: { httpProxy: "", httpsProxy: "" },
      canWait: false,
    };
    const findings = await checkActions(
      new GitHub(access, AbortSignal.timeout(30_000)),
      actionsInWorkflows(cwd),
    );
    expect(
      findings.map(({ status, message, fix }) => `${status} ${message} ${fix}`),
    ).toEqual([expect.stringMatching(`^${verdict}`)]);
  },
);

test("a session's keys are not stored", async () => {
  const { github, cwd, env } = await newRepository();
  const { warnings } = await runInit(YES, {
    cwd,
    env: { ...env, AWS_SESSION_TOKEN: "a-session" },
  });
  expect(github.setup.secrets.environment).toEqual(["PADDOCK_DEPLOY_KEY"]);
  expect(warnings).toContainEqual(
    expect.stringContaining("keys that do not expire"),
  );
});

test("an origin that may not be GitHub's gets no token", async () => {
  const { cwd, env } = await newRepository();
  runGit(cwd, [
    "remote",
    "set-url",
    "origin",
    "https://127.0.0.1:1/team/models.git",
  ]);
  const { warnings } = await runInit(YES, {
    cwd,
    env: { ...env, GITHUB_API_URL: "" },
  });
  expect(warnings[0]).toMatch(/were left out.*GITHUB_API_URL/);
});

test.skipIf(!script).for([
  ["y", 0, ["paddock:preview"]],
  ["n", 0, []],
  ["\u0003", 130, []],
] as const)(
  "at a terminal, init asks for the facts, and obeys the answer %j",
  async ([answer, status, labels]) => {
    const { github, cwd, env } = await newRepository();
    const command = `"${process.execPath}" "${resolve("dist/paddock.js")}" init`;
    const child = spawn(
      script ?? "",
      ["-qec", `stty cols 200 rows 50; exec ${command}`, "/dev/null"],
      {
        cwd,
        env: {
          ...env,
          PATH: process.env["PATH"],
          HOME: scratchFolder(),
          AWS_SECRET_ACCESS_KEY: "",
        },
      },
    );
    onTestFinished(() => void child.kill("SIGKILL"));
    const closed = once(child, "close");
    let screen = "";
    child.stdout.on(
      "data",
      (text) => (screen += stripVTControlCharacters(String(text))),
    );
    for (const [question, keys] of [
      ["released actions", "team/paddock@v1\r"],
      ["The bucket for weights", "s3:/\r"],
      ["Use a URL such as", "/team/weights\r"],
      ["kubeconfig context", "\r"],
      ["The store's URL", "\r"],
      ["region", "eu-west-1\r"],
      ["memory of one GPU", "\r"],
      ["deployment or kserve", "\r"],
      ["AWS_SECRET_ACCESS_KEY", "a-typed-key\r"],
      ["Go ahead?", answer],
    ] as const) {
      await expect.poll(() => screen, { timeout: 30_000 }).toContain(question);
      child.stdin.write(keys);
    }
    expect((await closed)[0]).toBe(status);
    expect(screen).not.toContain("a-typed-key");
    expect(github.setup.labels).toEqual(labels);
    expect(github.setup.secretValues.get("AWS_SECRET_ACCESS_KEY")).toBe(
      answer === "y" ? "a-typed-key" : undefined,
    );
    expect((await readSettings(join(cwd, "paddock.yaml"))).store).toMatchObject(
      {
        url: "s3://team/weights",
        region: "eu-west-1",
      },
    );
  },
);
