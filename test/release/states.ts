// A scenario that leaves a record in every state. It wrote the fixture of dcc8252.
import { join } from "node:path";
import { DeleteObjectCommand, ListObjectsV2Command } from "@aws-sdk/client-s3";
import { mapValues } from "es-toolkit";
import { expect } from "vitest";
import { startGateway } from "../support/gateway.ts";
import { serve } from "../support/http.ts";
import {
  paddock,
  scratchFolder,
  shiftedClock,
  writeFile,
} from "../support/paddock.ts";
import { SAFE, UNSAFE, judgeHandler } from "../support/scoring.ts";
import {
  BUCKET,
  type World,
  type WorldOptions,
  atTemperature,
  eventually,
  ownService,
  submission,
} from "../support/world.ts";
import { type Files, readFolder, writeChatModel } from "./fixture.ts";
import { startPairJudge } from "./restore.ts";
import {
  DEFAULTS,
  filesOf,
  localOutputs,
  moved,
  path,
  under,
  vote,
  writtenOut,
} from "./scenario.ts";

const EVALUATION = { texts: "submissions/texts.jsonl", samples: 3 };
const TEXTS = '{"text": "The tide came in."}\n{"text": "Light the lamp."}\n';
const PLAIN = "org-model_v3";

/** The commands that need only git and the store. The score goes first, since it writes to the records. */
export const READERS = {
  score: ["score", "org-model_v2"],
  status: ["status", "--all"],
  leaderboard: ["leaderboard", "--dry-run"],
  gc: ["gc", "--dry-run"],
  plan: ["plan", "--resubmit", path("failed"), path("retired")],
};

/** Some of the commands report a failure, so the exit status says nothing. */
function printed({ stdout, stderr }: { stdout: string; stderr: string }) {
  expect(stdout, `the output after: ${stderr}`).not.toBe("");
  return stdout;
}

const json = async (world: World, ...args: string[]) =>
  printed(await world.terminal([...args, "--json"]));

async function sync(world: World) {
  expect(await world.terminal(["sync"])).toMatchObject({ status: 0 });
}

function recordOf(world: World, name: string) {
  const records = world.records();
  return Object.keys(records)
    .map((id) => records[id])
    .find(({ file }) => file === path(name));
}

const gatewayOf = ({ cluster, minio }: World) =>
  startGateway({
    store: `s3://${BUCKET}/${cluster.namespace}`,
    env: minio.env,
  });

/** Deploys a version with each kind of formatter, and runs the commands that 0.1.0 lacked. */
export async function startStates(
  start: (options: WorldOptions) => Promise<World>,
) {
  let verdicts = 0;
  const guard = await serve(
    judgeHandler(() => ((verdicts += 1) % 5 === 0 ? UNSAFE : SAFE)),
  );
  const judge = await startPairJudge();
  const repo = writeChatModel(join(scratchFolder(), "repo"));
  const world = await start({
    repo,
    settings: {
      score: { judge: guard, min_samples: 10, target_standard_error: 0.3 },
      evaluation: { judge: { url: judge, model: "arbiter" } },
      leaderboard: { min_battles: 10 },
      retirement: { keep_best: 1, battle_budget: 30, spare_days: 0 },
    },
  });
  const { cluster } = world;
  cluster.log = "ValueError: No available memory for the cache blocks.\n";
  cluster.reply = ({ prompt }) =>
    String(prompt).includes("<|im_start|>") ? " Well met." : " Hello there.";
  cluster.behave = ({ args }) =>
    args.includes("--max-num-seqs=2") ? "crash" : "ready";
  world.merge({
    [EVALUATION.texts]: TEXTS,
    [path("chatml")]: submission({
      formatter: "chatml",
      evaluation: EVALUATION,
    }),
    [path("explicit")]: submission(DEFAULTS),
    [path("plain")]: submission({ evaluation: EVALUATION }),
    [path("removed")]: writtenOut(0.4, { idle_minutes: 0 }),
    [path("template")]: submission({ formatter: "chat_template" }),
    [path("thinking")]: submission({ thinking: true }),
  });
  expect((await world.run()).failed).toEqual([]);
  expect(recordOf(world, "plain")).toMatchObject({ id: PLAIN });

  const wake = await json(world, "wake", "removed");
  world.merge({
    [path("removed")]: writtenOut(0.4, {
      idle_minutes: 0,
      serving: { vllm_args: { "max-num-seqs": 2 } },
    }),
    [path("chatml")]: submission({
      formatter: "chatml",
      evaluation: { ...EVALUATION, against: PLAIN },
    }),
  });
  const cwd = scratchFolder();
  writeFile(cwd, "paddock.yaml", world.settingsWith());
  const options = { cwd, env: world.hub.env };
  const outputs: Record<string, string> = {
    wake,
    sync: await json(world, "sync"),
    logs: await json(world, "logs", "removed"),
    evaluate: await json(world, "evaluate", "chatml"),
    compare: await json(world, "compare", "chatml", "plain"),
    new: printed(await paddock(["new", "Org/Model", "--json"], options)),
  };
  return { world, repo, judge, outputs };
}

/** Creates the records that have no work left, with their votes and leaderboard. */
async function settle(world: World) {
  const image = "vllm/vllm-openai:v0.31.0";
  world.merge({
    "paddock.yaml": world.settingsWith({ cluster: { image } }),
    [path("outdated/moving")]: ownService(11),
    [path("outdated/queued")]: ownService(12),
    [path("removed")]: null,
  });
  await sync(world);

  // Two files may not have one fingerprint, so these differ in fields other than sampling and formatter.
  const revision = world.hub.commit;
  world.merge({
    "paddock.yaml": world.settingsWith(),
    [path("idle")]: submission({ revision, idle_minutes: 0 }),
    [path("retired")]: submission({ revision, quantization: "fp8" }),
    [path("paused")]: atTemperature(0.3),
    [path("replaced")]: ownService(13),
    [path("restoring")]: `${ownService(14)}quantization: none\n`,
    [path("scaling")]: ownService(15),
    [path("waking")]: atTemperature(0.5, { idle_minutes: 0 }),
  });
  await sync(world);

  const battle = `${PLAIN},${recordOf(world, "retired").id},model_a\n`;
  world.merge({
    [path("paused")]: atTemperature(0.3, { active: false }),
    [path("failed")]: ownService(2),
    [path("blend")]:
      `submission_type: blend\nmembers: [{id: org-model_v1}, {id: ${PLAIN}, weight: 3}]\n`,
    "battles/may.csv": `model_a,model_b,winner\n${battle.repeat(40)}`,
  });
  await world.run({ scheduled: true });

  // Only the votes on battles that closed ten minutes ago move into a segment.
  await vote(world, 4, shiftedClock(-12 * 60_000));
  await vote(world, 2);
  expect((await world.job("leaderboard", { run: 900 }).result).status).toBe(0);
}

/** Loses one version's weights, so that its pod cannot start again, and has a run find that. */
async function loseWeights(world: World) {
  const { cluster, minio } = world;
  const { weights, service } = recordOf(world, "restoring");
  for (const Key of await world.storedKeys()) {
    if (Key.includes(weights.name) && !Key.includes("tokenizer")) {
      await minio.client.send(new DeleteObjectCommand({ Bucket: BUCKET, Key }));
    }
  }
  cluster.behave = ({ name }) =>
    name === service.name ? "init-crash" : "ready";
  await eventually(async () => {
    await world.job("reconcile", { run: 901 }).result;
    return world.services().find(({ unhealthy }) => unhealthy);
  }).toBeDefined();
}

/** Plans one run again and again, and starts none of its work. */
async function interrupt(world: World) {
  const { github } = world;
  const changes = {
    pipeline: { max_parallel: 1 },
    // A drain outlasts the gateways' next poll.
    settings: { gateway: { poll_s: 600 } },
  };
  const cluster = { replace: true, max_gpus: world.manifests().length };
  world.merge({
    "paddock.yaml": world.settingsWith({ ...changes, cluster }),
    [path("replaced")]: moved(0.6, 16),
  });
  const { id } = await world.begin();

  const { number } = github.openPull({ [path("trial")]: atTemperature(1.1) });
  world.merge({
    "paddock.yaml": world.settingsWith(changes),
    [path("scaling")]: ownService(15, { replicas: 2 }),
    [path("waiting")]: atTemperature(0.7, {
      evaluation: { ...EVALUATION, against: "source" },
    }),
    [path("outdated/queued")]: atTemperature(0.12, {
      serving: { vllm_args: { "max-num-seqs": 12 } },
      evaluation: EVALUATION,
    }),
  });
  await world.begin({ id, event: github.touchPull(number, "labeled") });
  for (const [request, targets] of [
    ["redeploy", "submissions/outdated"],
    ["evaluate", "outdated/queued"],
    ["wake", "waking"],
  ] as const) {
    const { plan } = await world.begin({ id, inputs: { request, targets } });
    expect(plan).toMatchObject({ status: 0 });
  }

  // It publishes the routing, and then waits for the drain.
  const { child, result } = world.job("reconcile", { run: id });
  await eventually(() =>
    world.services().some(({ drain }) => drain?.published_at),
  ).toBe(true);
  child.kill("SIGKILL");
  await result;
  const gateway = await gatewayOf(world);
  expect((await gateway.chat("idle")).status).toBe(503);
  await eventually(async () => {
    const list = {
      Bucket: BUCKET,
      Prefix: `${world.cluster.namespace}/arena/wake/`,
    };
    return (await world.minio.client.send(new ListObjectsV2Command(list)))
      .KeyCount;
  }).toBe(1);
}

/** Takes the scenario on to every state, and gives the files of a new fixture. */
export async function finishStates({
  world,
  repo,
  judge,
  outputs,
}: Awaited<ReturnType<typeof startStates>>): Promise<Files> {
  await settle(world);
  const { url } = recordOf(world, "plain").endpoint;
  const all = { ...outputs, ...(await localOutputs(world, url)) };
  await loseWeights(world);
  await interrupt(world);
  for (const [name, args] of Object.entries(READERS)) {
    all[name] = await json(world, ...args);
  }
  const cwd = scratchFolder();
  const init = ["init", "--branch=main", "--actions=team/paddock@dcc8252"];
  expect(await paddock(init, { cwd })).toMatchObject({ status: 0 });
  // Indentation would be a third of their size.
  const compact = mapValues(
    all,
    (text) => `${JSON.stringify(JSON.parse(text))}\n`,
  );
  return new Map([
    ...(await filesOf(world, repo, compact, judge)),
    ...under("init", readFolder(cwd)),
  ]);
}
