// A scenario that produces one of everything that Paddock 0.1.0 stored or printed.
import { chmodSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { GetObjectCommand, ListObjectsV2Command } from "@aws-sdk/client-s3";
import { expect } from "vitest";
import { startGateway } from "../support/gateway.ts";
import { serve } from "../support/http.ts";
import {
  paddock,
  scratchFolder,
  shiftedClock,
  startPaddock,
  writeFile,
} from "../support/paddock.ts";
import { SAFE, UNSAFE, judgeHandler } from "../support/scoring.ts";
import {
  BUCKET,
  type World,
  type WorldOptions,
  ownService,
  submission,
} from "../support/world.ts";
import { type Files, readFolder, writeSourceModel } from "./fixture.ts";

/** What the releases gave a file that left these out. */
export const DEFAULTS = {
  revision: "main",
  quantization: "fp8",
  reward_model: "default",
  thinking: false,
  formatter: { preset: "pygmalion", truncate_by_message: false },
  generation_params: {
    temperature: 1,
    top_p: 1,
    min_p: 0,
    top_k: 40,
    presence_penalty: 0,
    frequency_penalty: 0,
    repetition_penalty: 1,
    stopping_words: ["\n"],
    max_input_tokens: 1024,
    max_output_tokens: 64,
    best_of: 8,
  },
};
export const writtenOut = (temperature: number, fields: object = {}) =>
  submission({
    ...DEFAULTS,
    generation_params: { ...DEFAULTS.generation_params, temperature },
    ...fields,
  });

export const path = (name: string) => `submissions/${name}.yaml`;
export const moved = (temperature: number, sequences: number) =>
  writtenOut(temperature, {
    serving: { vllm_args: { "max-num-seqs": sequences } },
  });

export async function vote(world: World, count: number, env = {}) {
  const gateway = await startGateway({
    store: `s3://${BUCKET}/${world.cluster.namespace}`,
    env: { ...world.minio.env, ...env },
    settings: { vote_minutes: 1 },
  });
  for (let left = count; left > 0; left -= 1) {
    const { body } = await gateway.battle();
    expect((await gateway.vote(body.id, "model_a")).status).toBe(200);
  }
}

/** Creates the records that have no work left, with their scores, votes and leaderboard. */
async function settle(world: World) {
  const { cluster, github } = world;
  world.merge({
    [path("kept")]: ownService(1),
    [path("moving")]: writtenOut(0.2),
    [path("paused")]: writtenOut(0.3),
    [path("removed")]: writtenOut(0.4),
    [path("replaced")]: writtenOut(0.5),
    [path("retired")]: writtenOut(0.6),
    [path("stuck")]: writtenOut(0.7),
  });
  expect((await world.run()).failed).toEqual([]);
  world.merge({
    [path("paused")]: writtenOut(0.3, { active: false }),
    [path("removed")]: null,
    [path("replaced")]: writtenOut(0.8),
    [path("blend")]:
      "submission_type: blend\nmembers: [{id: org-model_v1}, {id: org-model_v2}]\n",
    "battles/may.csv": `model_a,model_b,winner\n${"org-model_v1,org-model_v6,model_a\n".repeat(40)}`,
  });
  await world.run();
  const { number } = github.openPull({ [path("tried")]: writtenOut(0.9) });
  await world.run({ event: github.touchPull(number, "labeled") });

  cluster.behave = ({ args }) =>
    args.some((arg) => /^--max-num-seqs=[23]$/.test(arg)) ? "crash" : "ready";
  world.merge({
    [path("failed")]: ownService(2),
    [path("stuck")]: moved(0.7, 3),
  });
  await world.run({ scheduled: true });
  cluster.behave = () => "ready";

  // Only the votes on battles that closed ten minutes ago move into a segment.
  await vote(world, 4, shiftedClock(-12 * 60_000));
  await vote(world, 2);
  expect((await world.job("leaderboard", { run: 900 }).result).status).toBe(0);
}

/** Leaves a move, a preview, a new version and its stopped predecessor in mid-run. */
async function interrupt(world: World) {
  const { github } = world;
  const { number } = github.openPull({ [path("trial")]: writtenOut(1.1) });
  world.merge({ [path("moving")]: moved(0.2, 4) });
  const event = github.touchPull(number, "labeled");
  const { id } = await world.begin({ event });
  world.merge({
    "paddock.yaml": world.settingsWith({
      cluster: { replace: true, max_gpus: 3 },
    }),
    [path("kept")]: ownService(1.5, { vllm_args: { "max-num-seqs": 5 } }),
  });
  await world.begin({ id });
}

async function readStore({ minio, cluster }: World): Promise<Files> {
  const Prefix = `${cluster.namespace}/`;
  const { Contents = [] } = await minio.client.send(
    new ListObjectsV2Command({ Bucket: BUCKET, Prefix }),
  );
  const files: Files = new Map();
  // One stress result and one score stand for all.
  const isSpare = /\/(results|scores)\/(?!org-model_v2\/)/;
  for (const { Key = "" } of Contents) {
    if (!isSpare.test(Key)) {
      const get = new GetObjectCommand({ Bucket: BUCKET, Key });
      const { Body } = await minio.client.send(get);
      const bytes = await Body?.transformToByteArray();
      files.set(Key.slice(Prefix.length), Buffer.from(bytes ?? []));
    }
  }
  return files;
}

/** Leaves the output folder of a `paddock quantize` that failed after its first shard. */
async function unfinishedWeights({ hub }: World, source: string) {
  const out = join(scratchFolder(), "out");
  const last = readFileSync(join(source, "model-00002-of-00002.safetensors"));
  const damaged = Buffer.concat([last.subarray(0, -2), Buffer.alloc(2)]);
  hub.faults = Array.from({ length: 20 }, () => (response, { whole }) => {
    response.end(whole.equals(last) ? damaged : whole);
    return true;
  });
  const args = ["quantize", "Org/Model", "--mode=fp8", `--out=${out}`];
  expect((await paddock(args, { env: hub.env })).status).toBe(3);
  hub.faults = [];
  return readFolder(out);
}

/** The `--json` of each command that reads a submission file. */
export async function localOutputs(world: World, engine: string) {
  const cwd = scratchFolder();
  const standIn = resolve("test/support/vllm-stand-in.mjs");
  const script = `#!/bin/sh\nexec "${process.execPath}" "${standIn}" "$@"\n`;
  chmodSync(writeFile(cwd, "bin/vllm", script), 0o755);
  writeFile(cwd, "paddock.yaml", world.settingsWith());
  writeFile(cwd, "may.csv", world.github.read("battles/may.csv") ?? "");
  const stress = { requests: 4, load: { levels: [2], requests: 4 } };
  writeFile(cwd, "a.yaml", writtenOut(0.5, { stress }));
  const env = {
    ...world.minio.env,
    ...world.hub.env,
    PATH: `${cwd}/bin:${process.env["PATH"]}`,
    STAND_IN_LOG: join(cwd, "vllm.json"),
    KUBECONFIG: world.cluster.kubeconfig,
    GH_TOKEN: "",
    GITHUB_TOKEN: "",
  };
  const outputs: Record<string, string> = {};
  for (const line of [
    "validate a.yaml",
    "check a.yaml",
    "render a.yaml",
    "quantize Org/Model --mode=fp8 --out=weights",
    `stress a.yaml --url=${engine}`,
    `chat a.yaml --url=${engine}`,
    "run a.yaml --engine=vllm",
    "rate may.csv",
    "init team --branch=main",
    "doctor",
    "gateway --port=0",
  ]) {
    const [name = "", ...args] = line.split(" ");
    const { child, result } = startPaddock([name, ...args, "--json"], {
      cwd,
      env,
    });
    child.stdin.end("Hello\n");
    if (name === "gateway") {
      child.stdout.once("data", () => child.kill());
    }
    outputs[name] = (await result).stdout.replaceAll(cwd, "/home/team");
  }
  return outputs;
}

export const under = (folder: string, files: Files) =>
  [...files].map(([name, bytes]) => [`${folder}/${name}`, bytes] as const);

/** A fixture's files: what the world holds now, and what the commands printed. */
export async function filesOf(
  world: World,
  repo: string,
  outputs: Record<string, string>,
  judge?: string,
): Promise<Files> {
  const { github } = world;
  const servers = {
    store: world.minio.endpoint,
    hub: world.hub.env.HF_ENDPOINT,
    engine: new URL(world.cluster.url).origin,
    judge,
  };
  const about = { at: new Date().toISOString(), servers };
  const texts = [
    ["about.json", `${JSON.stringify(about, null, 2)}\n`],
    ...github.list(".").map((file) => [`git/${file}`, github.read(file)]),
    ...Object.entries(outputs).map(([name, text]) => [
      `json/${name}.json`,
      text,
    ]),
  ];
  return new Map([
    ...texts.map(
      ([name = "", text = ""]) => [name, Buffer.from(text)] as const,
    ),
    ...under("store", await readStore(world)),
    ...under("unfinished", await unfinishedWeights(world, repo)),
  ]);
}

export async function runScenario(
  start: (options: WorldOptions) => Promise<World>,
): Promise<Files> {
  let verdicts = 0;
  const judge = await serve(
    judgeHandler(() => ((verdicts += 1) % 5 === 0 ? UNSAFE : SAFE)),
  );
  const repo = writeSourceModel(join(scratchFolder(), "repo"));
  const world = await start({
    repo,
    settings: {
      score: { judge, min_samples: 10, target_standard_error: 0.3 },
      leaderboard: { min_battles: 10 },
      retirement: { keep_best: 1, battle_budget: 30, spare_days: 0 },
    },
  });
  const json = async (...args: string[]) =>
    (await world.terminal([...args, "--json"])).stdout;

  await settle(world);
  const { url } = world.records()["v1"].endpoint;
  const outputs = await localOutputs(world, url);
  outputs["sync"] = await json("sync", "--redeploy", path("replaced"));
  outputs["score"] = await json("score", "org-model_v2");
  outputs["gc"] = await json("gc", "--dry-run");
  await interrupt(world);
  outputs["leaderboard"] = await json("leaderboard", "--dry-run");
  outputs["status"] = await json("status", "--all");
  outputs["plan"] = await json(
    "plan",
    "--resubmit",
    ...["failed", "retired"].map(path),
  );

  return filesOf(world, repo, outputs);
}
