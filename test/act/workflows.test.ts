import { execFile, execFileSync } from "node:child_process";
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { sumBy } from "es-toolkit";
import { describe, expect, onTestFailed, test } from "vitest";
import { parse, stringify } from "yaml";
import { version } from "../../package.json";
import { runGit } from "../support/github/repository.ts";
import { serve } from "../support/http.ts";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { FROM_CONDA, findProgram } from "../support/programs.ts";
import { SAFE, judgeHandler } from "../support/scoring.ts";
import { commitSource } from "../support/source-copy.ts";
import { submission, useWorlds, type World } from "../support/world.ts";

const act = findProgram("act", FROM_CONDA);
const { start, unavailable } = useWorlds();
const ALL_RIGHTS = {
  actions: "write",
  contents: "write",
  deployments: "write",
  issues: "write",
  "pull-requests": "write",
  statuses: "write",
} as const;

interface Job {
  "runs-on"?: string;
  environment?: { deployment?: boolean };
  steps?: object[];
}

let lastRun = 500;

function assertIsolated() {
  const interfaces = [
    ...readFileSync("/proc/net/dev", "utf8").matchAll(/^\s*(\w+):/gm),
  ].map(([, name]) => name);
  const routes = readFileSync("/proc/net/route", "utf8")
    .trim()
    .split("\n")
    .slice(1);
  // A kernel with tunnel modules adds idle devices of its own to every namespace.
  if (
    routes.length > 0 ||
    interfaces.some(
      (name) =>
        !/^(lo|tunl0|sit0|ip6tnl0|gre0|gretap0|erspan0)$/.test(name ?? ""),
    )
  ) {
    throw new Error(
      "act may start only where there is loopback alone. Use npm run test:act.",
    );
  }
}

/** Drops `deployment`, a key that act refuses, and makes each job print its runner and its duration. */
function forAct(text: string) {
  const workflow = parse(text);
  for (const job of Object.values<Job>(workflow.jobs)) {
    delete job.environment?.deployment;
    const runsOn = job["runs-on"] ?? "";
    const expression = /^\$\{\{(.*)\}\}$/s.exec(runsOn)?.[1] ?? `'${runsOn}'`;
    job.steps?.unshift({ run: 'echo "STARTED=$(date +%s)" >>"$GITHUB_ENV"' });
    job.steps?.push({
      if: "always()",
      env: { LABELS: `\${{ toJSON(${expression}) }}` },
      run: "echo Ran on $LABELS for $(($(date +%s) - STARTED)) s",
    });
  }
  return stringify(workflow);
}

/** Runs the repository's own workflow files for an event, at a commit of the fake's repository. With a release, it runs that commit's. */
async function runWorkflows(
  { github, secrets }: World,
  name: string,
  event: object,
  { commit = github.tip(), release = "", vars = {} } = {},
) {
  assertIsolated();
  const [cwd, home] = [scratchFolder(), scratchFolder()];
  runGit(cwd, ["clone", github.bare, "."]);
  runGit(cwd, ["checkout", "-B", "main", commit]);
  for (const path of release ? [] : [".github", "actions", "package.json"]) {
    cpSync(path, join(cwd, path), { recursive: true });
  }
  for (const file of ["check", "sync", "submit"]) {
    const path = join(cwd, `.github/workflows/${file}.yml`);
    const source = release ? path : `.github/workflows/${file}.yml`;
    writeFileSync(path, forAct(readFileSync(source, "utf8")));
  }
  const standIns = [
    ...readFileSync("actions/setup/action.yml", "utf8").matchAll(
      /uses: (actions\/([\w-]+)@\w+)/g,
    ),
  ].map(
    ([, pin, folder = ""]) =>
      `--local-repository=${pin}=${resolve("test/support/act", folder)}`,
  );
  const id = ++lastRun;
  const variables = {
    ...github.env,
    GITHUB_RUN_ID: id,
    BUILD: resolve("dist"),
  };
  const args = [
    name,
    `--eventpath=${writeFile(home, "event.json", JSON.stringify(event))}`,
    `--workflows=.github/workflows/${["pull_request", "merge_group"].includes(name) ? "check" : "sync"}.yml`,
    ...["ubuntu-latest", "big-disk", "in-cluster", "small"].map(
      (label) => `--platform=${label}=-self-hosted`,
    ),
    ...Object.entries(variables).map(([key, value]) => `--env=${key}=${value}`),
    ...Object.entries<string>(vars).map(
      ([key, value]) => `--var=${key}=${value}`,
    ),
    ...Object.entries({
      ...secrets,
      GITHUB_TOKEN: github.token(ALL_RIGHTS),
    }).map(([key, value]) => `--secret=${key}=${value}`),
    ...(release
      ? [`--local-repository=team/paddock@v${version}=${release}`]
      : standIns),
    "--action-offline-mode",
    "--no-cache-server",
    "--cache-server-addr=127.0.0.1",
    "--artifact-server-addr=127.0.0.1",
    "--container-daemon-socket=-",
  ];
  const env = {
    PATH: process.env["PATH"],
    HOME: home,
    ACT_DISABLE_VERSION_CHECK: "1",
    AWS_EC2_METADATA_DISABLED: "true",
  };
  github.runs.set(id, "in_progress");
  const { failed, log } = await new Promise<{ failed: boolean; log: string }>(
    (done) => {
      execFile(
        resolve(act ?? ""),
        args,
        { cwd, env, maxBuffer: Infinity },
        (error, stdout, stderr) =>
          done({ failed: error !== null, log: stdout + stderr }),
      );
    },
  );
  github.runs.set(id, "completed");
  onTestFailed(() => void process.stderr.write(log));
  for (const [, labels = "", seconds] of log.matchAll(
    /\| Ran on (.+) for (\d+) s$/gm,
  )) {
    github.billJob([JSON.parse(labels)].flat(), Number(seconds));
  }
  const ends = [...log.matchAll(/^\[(.+?) *\] +🏁 +Job (\w+)/gmu)].map(
    ([, job = "", result]) =>
      `${job.split("/").at(-1)?.replace(/-\d+$/, "")} ${result}`,
  );
  return { failed, log, ends: ends.toSorted() };
}

/** A checkout of the tag that scripts/release makes of this source, for team/paddock. */
function buildRelease() {
  const release = commitSource();
  writeFile(release, ".git/info/exclude", "node_modules");
  symlinkSync(resolve("node_modules"), join(release, "node_modules"));
  execFileSync("scripts/release", ["team/paddock"], { cwd: release });
  runGit(release, ["clean", "-dfx"]);
  return release;
}

describe.skipIf(unavailable || act === undefined)(
  "the workflow files, under act",
  () => {
    test("open, merge, report, dispatch and revert", async () => {
      const world = await start({
        settings: { runners: { upload: "big-disk", cluster: "in-cluster" } },
      });
      const { github, cluster } = world;
      const push = () =>
        runWorkflows(world, "push", { ref: "refs/heads/main" });
      const pull = github.openPull({
        "submissions/a.yaml": submission(),
        "submissions/b.yaml": submission({ quantization: "w4a16" }),
      });
      expect(
        await runWorkflows(world, "pull_request", pull.event, {
          commit: pull.mergeCommit,
        }),
      ).toMatchObject({ failed: false, ends: ["Check succeeded"] });
      expect(world.comment(1)).toContain("## 2 files. Deploy: 2");
      expect(github.statuses(pull.head)["paddock/check"]?.state).toBe(
        "success",
      );

      const commit = github.merge(1);
      const legs = [
        "Plan succeeded",
        "Tear down and repair succeeded",
        "Upload succeeded",
        "Upload succeeded",
      ];
      expect(await push()).toMatchObject({
        failed: false,
        ends: [
          "Deploy and stress succeeded",
          "Deploy and stress succeeded",
          "Finish succeeded",
          ...legs,
        ],
      });
      await world.expectSettled(2);
      expect(world.comment(1)).toMatch(/✅ Deployed: 2[^]*^curl /m);
      expect(Object.values(world.statuses(commit))).toEqual(
        Array(6).fill("success"),
      );

      cluster.behave = ({ args }) =>
        args.includes("--enforce-eager") ? "crash" : "ready";
      world.merge({
        "submissions/c.yaml": submission({
          quantization: "none",
          serving: { vllm_args: { "enforce-eager": true } },
        }),
        "submissions/d.yaml": submission({
          quantization: { mode: "w4a16", group_size: 32 },
        }),
      });
      // act stops after a reusable workflow that fails, where GitHub goes on to the job with always().
      expect(
        (await push()).ends.filter((end) => !end.startsWith("Finish")),
      ).toEqual([
        "Deploy and stress failed",
        "Deploy and stress succeeded",
        ...legs,
      ]);
      await world.expectSettled(3);

      cluster.behave = () => "ready";
      const inputs = {
        request: "retry",
        targets: "org-model_v3",
        confirm: "false",
      };
      expect(
        await runWorkflows(world, "workflow_dispatch", {
          inputs: { ...inputs, "dry-run": "true" },
        }),
      ).toMatchObject({ failed: false, ends: ["Plan succeeded"] });
      expect(
        await runWorkflows(world, "workflow_dispatch", {
          inputs: { ...inputs, "dry-run": "false" },
        }),
      ).toMatchObject({
        failed: false,
        ends: [
          "Deploy and stress succeeded",
          "Finish succeeded",
          "Plan succeeded",
          "Tear down and repair succeeded",
        ],
      });
      await world.expectSettled(4);

      cluster.behave = () => "dead";
      expect(await runWorkflows(world, "schedule", {})).toMatchObject({
        failed: false,
      });
      expect(github.issues).toMatchObject([
        {
          state: "open",
          body: expect.stringContaining("found 4 problems"),
        },
      ]);

      world.revert(2);
      world.revert(1);
      expect(await push()).toMatchObject({
        failed: false,
        ends: [
          "Finish succeeded",
          "Plan succeeded",
          "Tear down and repair succeeded",
        ],
      });
      await world.expectSettled(0);
      expect(world.comment(1)).toContain("🧹 Torn down: 2");
    });

    test("a large model is uploaded by a matrix of parts", async () => {
      const world = await start({
        settings: {
          runners: { upload: "big-disk", cluster: "in-cluster" },
          transfer: { runners: 2, runner_gb: 0.0001 },
        },
      });
      const { number } = world.merge({ "submissions/a.yaml": submission() });
      const { failed, ends } = await runWorkflows(world, "push", {
        ref: "refs/heads/main",
      });
      expect(failed).toBe(false);
      expect(ends.filter((end) => end.endsWith("succeeded"))).toHaveLength(
        5 + 2,
      );
      await world.expectSettled(1);
      expect(world.comment(number)).toContain("in 2 parts");
    });

    test("what init writes checks, previews, deploys, publishes, scores and ranks, on a release that was built here", async () => {
      const [release, team] = [buildRelease(), scratchFolder()];
      const written = execFileSync(
        process.execPath,
        [join(release, "dist/paddock.js"), "init", team, "--json"],
        { encoding: "utf8" },
      );
      const paths: string[] = JSON.parse(written).files.flatMap(
        ({ path = "", outcome = "" }) => (outcome === "written" ? [path] : []),
      );
      const world = await start({
        files: Object.fromEntries(
          paths.map((path) => [path, readFileSync(join(team, path), "utf8")]),
        ),
      });
      const { github, hub } = world;
      const settings = {
        runners: { upload: "big-disk", cluster: "in-cluster" },
        hub: {
          endpoint: hub.env.HF_ENDPOINT,
          organization: "Team",
          publish: true,
        },
        score: {
          judge: await serve(judgeHandler(() => SAFE)),
          min_samples: 10,
          target_standard_error: 0.2,
        },
      };
      github.push({ "paddock.yaml": world.settingsWith({ settings }) });
      const run = (name: string, event: object, commit?: string) =>
        runWorkflows(world, name, event, { commit, release });

      const pull = github.openPull({ "submissions/a.yaml": submission() });
      expect(
        (await run("pull_request", pull.event, pull.mergeCommit)).ends,
      ).toEqual(["Check succeeded"]);
      expect(
        (
          await run(
            "pull_request_target",
            github.touchPull(1, "labeled", { name: "question" }),
          )
        ).ends,
      ).toEqual([]);
      expect(
        (await run("pull_request_target", github.touchPull(1, "labeled")))
          .failed,
      ).toBe(false);
      expect(world.statuses(pull.head)).toEqual({
        "paddock/check": "success",
        "paddock/preview": "success",
      });
      await world.expectSettled(0);

      const commit = github.merge(1);
      expect((await run("push", { ref: "refs/heads/main" })).ends).toEqual(
        [
          "Deploy and stress",
          "Finish",
          "Plan",
          "Publish",
          "Score",
          "Tear down and repair",
        ].map((job) => `${job} succeeded`),
      );
      expect(world.statuses(commit)).toMatchObject({
        "v1/stress": "success",
        "v1/score": "success",
      });
      expect(hub.repos.get("Team/Model-FP8")?.commits).toHaveLength(2);
      expect((await run("schedule", {})).ends).toContain(
        "Rank and retire succeeded",
      );
      expect(github.read("LEADERBOARD.md")).toContain("`org-model_v1`");
      await world.expectSettled(1);
    });

    test("an idle month takes at most 750 hosted minutes, or none with PADDOCK_RUNNER, which a fork never gets", async () => {
      const world = await start({
        settings: { runners: { upload: "big-disk", cluster: "in-cluster" } },
      });
      const { github } = world;
      const billOf = async (
        ...[name, event, options]: [string, object, object?]
      ) => {
        expect((await runWorkflows(world, name, event, options)).failed).toBe(
          false,
        );
        const jobs = github.bill.splice(0);
        return {
          minutes: sumBy(jobs, ({ minutes }) => minutes),
          runners: jobs.flatMap(({ labels }) => labels).toSorted(),
        };
      };
      const { schedule } = parse(
        readFileSync(".github/workflows/sync.yml", "utf8"),
      ).on;
      expect(schedule).toEqual([
        { cron: expect.stringMatching(/^\d+ \* \* \* \*$/) },
      ]);
      const idle = await billOf("schedule", {});
      expect(idle.runners).toEqual([
        ...Array(3).fill("in-cluster"),
        "ubuntu-latest",
      ]);
      expect(idle.minutes * 24 * 31).toBeLessThanOrEqual(750);

      const vars = { PADDOCK_RUNNER: "small" };
      expect(await billOf("schedule", {}, { vars })).toEqual({
        minutes: 0,
        runners: ["in-cluster", "in-cluster", "small", "small"],
      });
      const own = github.openPull({ "submissions/a.yaml": submission() });
      const fork = github.openPull(
        { "submissions/b.yaml": submission() },
        { fork: true },
      );
      const runnerOf = async ({ event, mergeCommit }: typeof own) =>
        (
          await billOf("pull_request", event, {
            commit: mergeCommit,
            vars,
          })
        ).runners;
      expect(await runnerOf(own)).toEqual(["small"]);
      expect(await runnerOf(fork)).toEqual(["ubuntu-latest"]);

      const group = { merge_group: { head_sha: own.head } };
      expect(
        (await billOf("merge_group", group, { commit: own.head, vars }))
          .runners,
      ).toEqual(["small"]);
    });

    test("this repository's own paddock.yaml has no cluster, so they say so and pass", async () => {
      const world = await start({
        files: { "paddock.yaml": readFileSync("paddock.yaml", "utf8") },
      });
      expect(await runWorkflows(world, "schedule", {})).toMatchObject({
        failed: false,
        ends: ["Plan succeeded"],
        log: expect.stringContaining("names no cluster yet"),
      });
    });

    test("the last job tells the operator where a scheduled run cannot plan", async () => {
      const world = await start({ files: { "paddock.yaml": "clusters: [" } });
      expect(await runWorkflows(world, "schedule", {})).toMatchObject({
        failed: true,
        ends: ["Finish failed", "Plan failed"],
      });
      expect(world.github.issues).toMatchObject([
        { body: expect.stringContaining("Every sync run is blocked") },
      ]);
    });
  },
);
