import { execFile } from "node:child_process";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";
import { getOctokit } from "@actions/github";
import { expect, test } from "vitest";
import { scratchFolder } from "../paddock.ts";
import { startGitHub } from "./github.ts";
import { GIT_ENV, runGit } from "./repository.ts";
import type { Permissions } from "./state.ts";

const EVERYTHING: Permissions = {
  actions: "write",
  contents: "write",
  deployments: "write",
  issues: "write",
  "pull-requests": "write",
  statuses: "write",
};
const DEPLOYMENT = { ref: "main", auto_merge: false, required_contexts: [] };

async function setUp(permissions = EVERYTHING) {
  const github = await startGitHub({ "README.md": "Models\n" });
  const token = github.token(permissions);
  const octokit = getOctokit(token, { baseUrl: github.env.GITHUB_API_URL });
  const api = (route: string, parameters = {}) =>
    octokit
      .request(route.replace(" ", " /repos/team/models/"), parameters)
      .catch((error) => error.response);

  const remote = `${github.env.GITHUB_SERVER_URL}/team/models.git`;
  const authorization = `basic ${btoa(`x-access-token:${token}`)}`;
  const cwd = scratchFolder();
  const settings = [
    `http.extraHeader=Authorization: ${authorization}`,
    "user.name=bot",
    "user.email=bot@example.com",
  ].flatMap((setting) => ["-c", setting]);
  const git = (...args: string[]) =>
    promisify(execFile)("git", [...settings, ...args], { cwd, env: GIT_ENV });
  return { github, octokit, api, git, remote, authorization };
}

test.each(["merge", "squash", "rebase"] as const)(
  "finds and reverts a pull request that landed by %s",
  async (method) => {
    const { github, api } = await setUp();
    const { number } = github.openPull({ "models/a.yaml": "one" });
    const direct = github.push({ "README.md": null });
    const { head, event } = github.updatePull(number, { "models/b.yaml": "" });
    expect(event.pull_request.base.sha).toBe(direct);
    const tip = github.merge(number, method);
    expect(github.list("")).toEqual(["models/a.yaml", "models/b.yaml"]);
    expect(github.log()[0]?.files).toContain("models/b.yaml");

    github.faults.emptyPullLookups = 1;
    expect((await api(`GET commits/${tip}/pulls`)).data).toEqual([]);
    expect((await api(`GET commits/${tip}/pulls`)).data).toMatchObject([
      { number, state: "closed", head: { sha: head } },
    ]);
    expect((await api(`GET commits/${direct}/pulls`)).data).toEqual([]);
    expect((await api(`GET pulls/${number}`)).data.merged).toBe(true);

    github.merge(github.revert(number).number, method);
    expect(github.list("models")).toEqual([]);
    expect(github.read("models/a.yaml")).toBeUndefined();
  },
);

test("takes a push from a shallow clone, unless it is forced or protected", async () => {
  const { github, git, remote } = await setUp();
  const { mergeCommit } = github.openPull({ "a.yaml": "one" });
  await git("clone", "--depth=1", remote, ".");
  await git("fetch", "--depth=2", "origin", mergeCommit);
  await git("commit", "--allow-empty", "--message=Record");
  await git("push", "origin", "main", "main:records");
  expect(github.log("records")).toMatchObject([
    { subject: "Record", files: [] },
    { files: ["README.md"] },
  ]);

  await expect(git("push", "origin", "+main~:main")).rejects.toThrow("forces");
  await expect(git("push", "origin", ":records")).rejects.toThrow("deletes");
  expect(github.violations.splice(0)).toHaveLength(2);
  github.protect("main");
  await git("commit", "--allow-empty", "--message=Again");
  await expect(git("push")).rejects.toThrow("GH013");
  expect(github.merge(1)).toBe(github.tip());
});

test("keeps a push that lands while a person is committing", async () => {
  const { github } = await setUp();
  const { head } = github.openPull({ "a.yaml": "one" });
  github.push({
    get "b.yaml"() {
      runGit(github.bare, ["update-ref", "refs/heads/main", head]);
      return "two";
    },
  });
  expect(github.list("")).toEqual(["README.md", "a.yaml", "b.yaml"]);
});

test("speaks git's protocol 2, gzipped", async () => {
  const { github, remote, authorization } = await setUp();
  const response = await fetch(`${remote}/git-upload-pack`, {
    method: "POST",
    headers: {
      authorization,
      "content-type": "application/x-git-upload-pack-request",
      "content-encoding": "gzip",
      "git-protocol": "version=2",
    },
    body: new Uint8Array(gzipSync("0014command=ls-refs\n0000")),
  });
  expect(await response.text()).toContain(`${github.tip()} refs/heads/main`);
});

test("holds a token to its permissions", async () => {
  const { github, api, git, remote } = await setUp({
    contents: "read",
    issues: "write",
  });
  const { number } = github.openPull({ "a.yaml": "one" });
  await git("clone", remote, ".");
  await expect(git("push", "origin", "main:other")).rejects.toThrow("403");
  const comment = await api(`POST issues/${number}/comments`, { body: "Hi" });
  expect(comment.status).toBe(403);
  const url = `${github.env.GITHUB_API_URL}/repos/team/models/issues`;
  expect((await fetch(url)).status).toBe(401);
});

test("refuses what GitHub would", async () => {
  const { github, api } = await setUp();
  github.openPull({ "a.yaml": "one" });
  const { id } = (await api("POST deployments", DEPLOYMENT)).data;
  const status = `POST statuses/${github.tip()}`;
  const deploymentStatus = `POST deployments/${id}/statuses`;
  const state = "success";
  for (const [route, body] of [
    ["POST issues/1/comments", { body: "x".repeat(65_537) }],
    ["POST issues/1/comments", { body: "🐎".slice(0, 1) }],
    ["POST issues", { title: "Long", body: "x".repeat(65_537) }],
    [status, { state, description: "x".repeat(141) }],
    [status, { state, description: "🐎" }],
    [status, { state, target_url: "s3://bucket/key" }],
    [status, { state: "done" }],
    [`POST statuses/${"a".repeat(40)}`, { state }],
    ["POST deployments", { ...DEPLOYMENT, auto_merge: undefined }],
    ["POST deployments", { ...DEPLOYMENT, required_contexts: undefined }],
    [deploymentStatus, { state, description: "x".repeat(141) }],
    [deploymentStatus, { state, environment_url: "model.svc:80" }],
    ["POST actions/workflows/a.yml/dispatches", { ref: github.tip() }],
  ] as const) {
    expect((await api(route, body)).status).toBe(422);
    expect(github.violations.splice(0)).toHaveLength(1);
  }
});

test.fails("fails a test that leaves a violation", async () => {
  const { api } = await setUp();
  expect((await api("GET releases")).status).toBe(404);
});

test.runIf(process.env["PADDOCK_TEST_OPENAPI"])(
  "notices a field that GitHub's description lacks",
  async () => {
    const { github, api } = await setUp();
    await api("POST issues", { title: "Drift", lables: [] });
    expect(github.violations.splice(0)).toEqual([
      expect.stringContaining("lables"),
    ]);
  },
);

test("keeps comments and issues, and lists them by the page", async () => {
  const { github, octokit, api } = await setUp();
  const { number } = github.openPull({ "a.yaml": "one" });
  for (let count = 0; count < 101; count++) {
    github.comment(number, "reviewer", "Why?");
  }
  const { id } = (await api("POST issues/1/comments", { body: "One" })).data;
  const longest = "🐎".repeat(65_536);
  await api(`PATCH issues/comments/${id}`, { body: longest });
  expect(github.comments(number).at(-1)?.history).toEqual(["One", longest]);
  expect((await api("GET issues/1/comments")).data).toHaveLength(30);
  expect((await api("GET issues/1/comments?per_page=500")).data).toHaveLength(
    100,
  );
  await api(`DELETE issues/comments/${id}`);
  expect(
    await octokit.paginate("GET /repos/team/models/issues/1/comments"),
  ).toHaveLength(101);

  await api("POST issues", { title: "Drift" });
  await api("PATCH issues/2", { state: "closed" });
  expect((await api("GET issues?state=all")).data).toMatchObject([
    { state: "closed", user: { type: "Bot" } },
    { pull_request: {} },
  ]);
  expect((await api("GET issues?creator=reviewer")).data).toEqual([]);
});

test("keeps statuses, deployments, runs and dispatches", async () => {
  const { github, api } = await setUp();
  for (const state of ["pending", "success"]) {
    await api(`POST statuses/${github.tip()}`, { state });
  }
  expect(github.statuses(github.tip())["default"]?.state).toBe("success");
  expect((await api("GET commits/main/statuses")).data[0].state).toBe(
    "success",
  );

  for (const task of ["old", "new"]) {
    const deployment = { ...DEPLOYMENT, task, environment: "staging" };
    const { id } = (await api("POST deployments", deployment)).data;
    await api(`POST deployments/${id}/statuses`, { state: "success" });
  }
  const [old] = (await api("GET deployments?task=old")).data;
  expect((await api(`GET deployments/${old.id}/statuses`)).data).toMatchObject([
    { state: "inactive" },
    { state: "success" },
  ]);

  github.runs.set(7, "completed");
  expect((await api("GET actions/runs/7")).data.status).toBe("completed");
  expect((await api("GET actions/runs/8")).status).toBe(404);
  await api("POST actions/workflows/a.yml/dispatches", { ref: "main" });
  expect(github.dispatches).toEqual([
    { workflow: "a.yml", ref: "main", inputs: {} },
  ]);
});

test("fails as it is told to", async () => {
  const { github, api } = await setUp();
  const post = async () =>
    (await api("POST issues", { title: "Drift" })).status;
  Object.assign(github.faults, { serverErrors: 1, lostReplies: 1 });
  expect([await post(), await post(), await post()]).toEqual([502, 502, 201]);
  expect(github.issues).toHaveLength(2);

  github.faults.secondaryLimits = 1;
  expect([await post(), await post()]).toEqual([403, 403]);
  expect(github.violations.splice(0)).toHaveLength(1);
  await setTimeout(1000);
  expect(await post()).toBe(201);
});
