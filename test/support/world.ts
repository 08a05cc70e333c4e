// A repository, a Hub, a store and a cluster, with a runner of the workflows' jobs in their order.

import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { ListObjectsV2Command, PutObjectCommand } from "@aws-sdk/client-s3";
import { omitBy } from "es-toolkit";
import { afterAll, beforeAll, expect, inject, onTestFailed } from "vitest";
import { stringify } from "yaml";
import { startCluster } from "./cluster/cluster.ts";
import { startGitHub, type GitHub } from "./github/github.ts";
import { startHub } from "./hub.ts";
import { startJob, type JobName, type JobOptions } from "./jobs.ts";
import { findMinio, startMinio } from "./minio.ts";
import { DENSE, makeModel, writeModel } from "./models.ts";
import { paddock, scratchFolder, writeFile } from "./paddock.ts";
import { writeTokenizer } from "./tokenizer.ts";

export const BUCKET = "weights";
export const HF_TOKEN = "a-hub-token-of-no-telling-form";

type Minio = Awaited<ReturnType<typeof startMinio>>;
type Pull = ReturnType<GitHub["openPull"]>;
export type World = Awaited<ReturnType<typeof startWorld>>;

export interface WorldOptions {
  /** Top-level settings. `cluster` and `pipeline` are merged into the tests' defaults. */
  settings?: Record<string, unknown>;
  cluster?: object;
  pipeline?: object;
  files?: Record<string, string>;
  /** The folder that the Hub serves as Org/Model. */
  repo?: string;
  namespace?: string;
  /** Each job gets a new process. */
  isFresh?: boolean;
}

interface RunOptions {
  id?: number;
  inputs?: Record<string, string>;
  scheduled?: boolean;
  /** The payload of a pull_request_target event. */
  event?: object;
}

/** A submission whose stress check is short, and that is not evaluated. */
export function submission(fields: object = {}) {
  return stringify({
    model_repo: "Org/Model",
    stress: { requests: 2, load: "none" },
    evaluation: "none",
    ...fields,
  });
}

export function atTemperature(temperature: number, fields: object = {}) {
  return submission({ generation_params: { temperature }, ...fields });
}

/** A submission for each number. Each needs its own service, and all share the same weights. */
export function ownService(number: number, serving: object = {}) {
  return atTemperature(number / 100, {
    serving: { vllm_args: { "max-num-seqs": number }, ...serving },
  });
}

export function eventually<T>(read: () => T) {
  return expect.poll(read, { timeout: 60_000, interval: 100 });
}

/** Starts the servers that a file's tests share. `start` gives each test a world of its own. */
export function useWorlds() {
  const program = findMinio();
  let minio: Minio | undefined;
  beforeAll(async () => {
    minio =
      program === undefined ? undefined : await startMinio(program, BUCKET);
  });
  afterAll(() => minio?.stop());
  return {
    unavailable: program === undefined || inject("controlPlane") === undefined,
    start: (options: WorldOptions = {}) => {
      if (minio === undefined) {
        throw new Error("MinIO is not running.");
      }
      return startWorld(minio, options);
    },
  };
}

async function startWorld(minio: Minio, options: WorldOptions) {
  const cluster = await startCluster(options.namespace);
  const hub = await startHub(
    options.repo ??
      writeTokenizer(
        writeModel(join(scratchFolder(), "repo"), makeModel(DENSE)),
      ),
  );
  const settingsWith = (changes: WorldOptions = {}) =>
    stringify({
      store: {
        url: `s3://${BUCKET}/${cluster.namespace}`,
        endpoint: minio.endpoint,
      },
      hub: { endpoint: hub.env.HF_ENDPOINT },
      clusters: {
        main: {
          namespace: cluster.namespace,
          gpu: { cost_per_hour: 2.5 },
          ...options.cluster,
          ...changes.cluster,
        },
      },
      gateway: { poll_s: 0.1 },
      pipeline: {
        poll_s: 0.5,
        retry_minutes: 0,
        ...options.pipeline,
        ...changes.pipeline,
      },
      ...options.settings,
      ...changes.settings,
    });
  const github = await startGitHub({
    "paddock.yaml": settingsWith(),
    ...options.files,
  });
  const { AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY } = minio.env;
  const secrets = {
    HF_TOKEN,
    AWS_ACCESS_KEY_ID,
    AWS_SECRET_ACCESS_KEY,
    KUBECONFIG_TEXT: readFileSync(cluster.kubeconfig, "utf8"),
  };
  const jobs: ReturnType<typeof startJob>[] = [];
  let lastRun = 100;
  let followed = 0;
  onTestFailed(
    () =>
      void process.stderr.write(
        jobs
          .map(
            ({ name, output }) =>
              `== ${name}\n${output.stderr}${output.stdout.slice(0, 1500)}`,
          )
          .join("\n"),
      ),
  );

  const job = (name: JobName, jobOptions: JobOptions) => {
    const started = startJob(github, secrets, name, {
      isFresh: options.isFresh,
      ...jobOptions,
    });
    jobs.push(started);
    // The runner drops a job's output that contains a line of one of its secrets.
    const result = started.result.then((ended) => {
      const lines = Object.values(secrets).flatMap((secret) =>
        secret
          .split("\n")
          .map((line) => line.trim())
          .filter(Boolean),
      );
      const outputs = omitBy(ended.outputs, (value) =>
        lines.some((line) => value.includes(line)),
      );
      return { ...ended, outputs };
    });
    return { ...started, result };
  };

  /** Plans a run, and gives its other jobs for a test to start, kill or leave out. */
  async function begin({
    id = ++lastRun,
    inputs = {},
    scheduled = false,
    event,
  }: RunOptions = {}) {
    github.runs.set(id, "in_progress");
    const plan = await job("plan", {
      run: id,
      inputs,
      env: event && {
        GITHUB_EVENT_NAME: "pull_request_target",
        GITHUB_EVENT_PATH: writeFile(
          scratchFolder(),
          "event.json",
          JSON.stringify(event),
        ),
      },
    }).result;
    const legs: {
      ids: string;
      upload: boolean;
      parts: string;
      publish: boolean;
    }[] = JSON.parse(plan.outputs["legs"] ?? "[]");
    const start = (name: JobName, ids = legs[0]?.ids ?? "", part = "") =>
      job(name, {
        run: id,
        inputs: { ...inputs, ids, part, gc: String(scheduled) },
      });
    const finish = async (findings = "") => {
      const result = await job("finish", {
        run: id,
        inputs: { findings, alert: String(scheduled) },
      }).result;
      github.runs.set(id, "completed");
      return result;
    };
    const rest = async () => {
      if (plan.outputs["active"] !== "true") {
        if (scheduled && plan.status !== 0) {
          await finish();
        }

        return {
          id,
          plan,
          jobs: [plan],
          failed: plan.status === 0 ? [] : ["plan"],
        };
      }
      const leg = async ({
        ids,
        upload,
        parts,
        publish,
      }: (typeof legs)[number]) => [
        ...(await Promise.all(
          Array.from<string>(JSON.parse(parts)).map(
            (part) => start("upload", ids, part).result,
          ),
        )),
        ...(upload ? [await start("upload", ids).result] : []),
        ...(await Promise.all([
          start("deploy", ids).result,
          ...(publish ? [start("publish", ids).result] : []),
        ])),
      ];
      const [reconcile, ...others] = await Promise.all([
        start("reconcile").result,
        ...legs.map(leg),
      ]);
      const all = [
        plan,
        reconcile,
        ...others.flat(),
        await finish(reconcile.outputs["findings"]),
        ...(plan.outputs["score"] === "true"
          ? [await start("score").result]
          : []),
      ];
      return {
        id,
        plan,
        jobs: all,
        failed: all
          .filter(({ status }) => status !== 0)
          .map(({ name }) => name),
      };
    };
    return { id, plan, legs, start, finish, rest };
  }

  const run = async (runOptions?: RunOptions) =>
    (await begin(runOptions)).rest();
  const records = (branch = "main") =>
    Object.fromEntries(
      [...github.readAll("records", branch)]
        .filter(([path]) => /_(v\d+|pr.+|source.+)\.json$/.test(path))
        .map(([, text]) => JSON.parse(text))
        .map((record) => [record.id.replace("org-model_", ""), record]),
    );

  const services = (branch = "main") =>
    [...github.readAll("records/services", branch).values()].map((text) =>
      JSON.parse(text),
    );

  return {
    services,
    github,
    cluster,
    hub,
    minio,
    secrets,
    jobs,
    settingsWith,
    job,
    begin,
    run,
    records,
    /** Runs what earlier runs dispatched, until none does. */
    async followUp() {
      while (followed < github.dispatches.length) {
        expect(
          github.dispatches.length,
          "runs that dispatch each other",
        ).toBeLessThan(20);
        followed = github.dispatches.length;
        await run();
      }
    },
    check({ event, mergeCommit }: Pull, isFork = false) {
      const GITHUB_EVENT_PATH = writeFile(
        scratchFolder(),
        "event.json",
        JSON.stringify(event),
      );
      return job("check", {
        run: ++lastRun,
        isFork,
        env: {
          GITHUB_EVENT_PATH,
          GITHUB_EVENT_NAME: "pull_request",
          GITHUB_SHA: mergeCommit,
        },
      }).result;
    },
    /** Checks a merge queue's commit. */
    checkGroup(head_sha: string) {
      const event = JSON.stringify({ merge_group: { head_sha } });
      return job("check", {
        run: ++lastRun,
        env: {
          GITHUB_EVENT_PATH: writeFile(scratchFolder(), "event.json", event),
          GITHUB_EVENT_NAME: "merge_group",
          GITHUB_SHA: head_sha,
        },
      }).result;
    },
    /** Opens and merges a pull request, and starts no run. */
    merge(changes: Parameters<GitHub["openPull"]>[0]) {
      const { number } = github.openPull(changes);
      return { number, commit: github.merge(number) };
    },
    revert(pull: number) {
      const { number } = github.revert(pull);
      return { number, commit: github.merge(number) };
    },
    /** The records' statuses by version, as in { v1: "deployed" }. */
    states: (branch?: string) =>
      Object.fromEntries(
        Object.entries(records(branch)).map(([version, { status }]) => [
          version,
          status,
        ]),
      ),
    manifests: (branch = "main") =>
      github
        .list("manifests", branch)
        .filter((path) => !path.endsWith("/placeholder.yaml")),
    comment(pull: number, marker = "<!-- paddock -->") {
      const own = github
        .comments(pull)
        .filter(
          ({ login, body }) =>
            login === "github-actions[bot]" && body.startsWith(marker),
        );
      expect(own, `our comments on pull request ${pull}`).toHaveLength(1);
      return own[0]?.body ?? "";
    },
    statuses: (commit: string) =>
      Object.fromEntries(
        Object.entries(github.statuses(commit)).map(([context, { state }]) => [
          context.replace("paddock/org-model_", ""),
          state,
        ]),
      ),
    /** Copies a folder's files under a prefix of the bucket, and gives its URL. */
    async putFolder(prefix: string, folder: string) {
      for (const name of readdirSync(folder).filter(
        (one) => !one.startsWith("."),
      )) {
        const [Key, Body] = [
          `${prefix}/${name}`,
          readFileSync(join(folder, name)),
        ];
        await minio.client.send(
          new PutObjectCommand({ Bucket: BUCKET, Key, Body }),
        );
      }
      return `s3://${BUCKET}/${prefix}`;
    },
    storedKeys: async () => {
      const { Contents = [] } = await minio.client.send(
        new ListObjectsV2Command({
          Bucket: BUCKET,
          Prefix: `${cluster.namespace}/`,
        }),
      );
      return Contents.map(({ Key = "" }) => Key).filter(
        (key) => !/\/(results|evaluations|arena|scores)\//.test(key),
      );
    },
    terminal: (args: string[], cwd?: string, KUBECONFIG = cluster.kubeconfig) =>
      paddock([...args, "--remote", github.bare], {
        cwd,
        env: { ...minio.env, HF_ENDPOINT: "", KUBECONFIG },
      }),
    /** The cluster, the manifests and the records agree on this many services, and nothing is half done. */
    async expectSettled(count: number, branch = "main") {
      const all = Object.values(records(branch));
      const live = [
        ...new Set<string>(
          all
            .filter(({ status }) => status === "deployed")
            .map(({ service }) => service.name),
        ),
      ].toSorted();
      expect(live).toHaveLength(count);
      expect(await cluster.services()).toEqual(live);
      expect(this.manifests(branch)).toEqual(
        live.map((name) => `manifests/main/${name}.yaml`),
      );
      await eventually(async () =>
        [
          ...new Set((await cluster.pods()).map(({ service }) => service)),
        ].toSorted(),
      ).toEqual(live);
      expect(all.filter(({ claim, move }) => claim ?? move?.claim)).toEqual([]);
      expect(
        services(branch).map(({ spec, phase, held }) => [
          spec.name,
          phase,
          held === spec.replicas,
        ]),
      ).toEqual(live.map((name) => [name, "ready", true]));
    },
  };
}

/** Removes the parts of a report that differ from run to run, for a golden file. */
export function steady(report: string) {
  return report
    .replaceAll(/127\.0\.0\.1:\d+/g, "127.0.0.1:8000")
    .replaceAll(/\bt-[0-9a-f]{10}\b/g, "paddock")
    .replaceAll(
      /org-model-[0-9a-f]{8}(-predictor[\w-]+\([\w-]+\))?/g,
      "org-model-0123abcd",
    )
    .replaceAll(/\d{8}T\d{6}Z/g, "20300101T000000Z")
    .replaceAll(
      /\d+ warm-up requests came first, (\d+ of them cold, )?/g,
      "5 warm-up requests came first, ",
    )
    .replaceAll(/[\d.]+ ms\b/g, "0 ms")
    .replaceAll(/\d+\.\d+(?= s\b| +\|)/g, "0.00")
    .replaceAll(/ {2,}\|/g, " |")
    .replaceAll(/\| {2,}/g, "| ")
    .replaceAll(/(?<=\| )-{4,}/g, "---")
    .replaceAll(/(?<=\| )--:/g, "---:");
}
