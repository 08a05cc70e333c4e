// Adapters on a shared base, from a pull request to their revert.

import { DeleteObjectCommand } from "@aws-sdk/client-s3";
import { countBy, range, sumBy, uniq } from "es-toolkit";
import { describe, expect, test } from "vitest";
import { NO_ADAPTER, SLOTS } from "#serving/manifest/shared-base.ts";
import { loraOf, writeAdapter } from "../support/adapters.ts";
import { doublings, jsonLines, numberAskedIn } from "../support/cases.ts";
import { startGateway } from "../support/gateway.ts";
import { DENSE, describeModel } from "../support/models.ts";
import { scratchFolder } from "../support/paddock.ts";
import {
  BUCKET,
  type World,
  type WorldOptions,
  eventually,
  submission,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const COUNT = Number(process.env["PADDOCK_TEST_ADAPTERS"] ?? 20);
const BEST = Math.round(0.7 * COUNT);
const FACTORS = loraOf(describeModel(DENSE), 4);
const ADAPTER_BYTES = sumBy(FACTORS, ({ data }) => data?.length ?? 0);

function begin(options: WorldOptions = {}) {
  const policy = { max_gpus: 1, sources: [`s3://${BUCKET}/runs/`] };
  return start({ ...options, settings: { policy, ...options.settings } });
}

/** Saves a checkpoint for each step, and gives their files. */
async function checkpoints(world: World, steps: number[], fields: object = {}) {
  const files: Record<string, string> = {};
  for (const step of steps) {
    const config = { base_model_name_or_path: "Org/Model", lora_alpha: step };
    const model_repo = await world.putFolder(
      `runs/${world.cluster.namespace}/run/checkpoint-${step}`,
      writeAdapter(scratchFolder(), FACTORS, config),
    );
    files[`submissions/${step}.yaml`] = submission({
      model_repo,
      adapter: "shared",
      ...fields,
    });
  }
  return files;
}

const recordOf = (world: World, step: number) =>
  world.records()[`run-checkpoint-${step}_v1`];
const storedFolders = async (world: World) =>
  uniq(
    (await world.storedKeys()).flatMap(
      (key) => /\/([0-9a-f]{32})\//.exec(key)?.[1] ?? [],
    ),
  );
const collect = (world: World) => world.terminal(["gc", "--grace-days=0"]);

async function openGateway({ cluster, minio }: World) {
  const gateway = await startGateway({
    store: `s3://${BUCKET}/${cluster.namespace}`,
    env: minio.env,
  });
  return async (step: number) =>
    (
      await gateway.call("/v1/completions", {
        model: String(step),
        prompt: "Hi",
      })
    ).status;
}

describe.skipIf(unavailable)("adapters on a shared base", () => {
  test("many in one pull request are ranked on one GPU, and their revert leaves only what gc collects", async () => {
    const world = await begin({
      files: { "cases.jsonl": jsonLines(doublings(10)) },
    });
    const { cluster, github, hub } = world;
    const files = await checkpoints(world, range(1, COUNT + 1), {
      idle_minutes: 0,
      stress: { requests: 1, load: { levels: [2], requests: 4 } },
      evaluation: { cases: "cases.jsonl", samples: 1, against: "base" },
    });
    const pull = github.openPull(files);
    const { status, summary } = await world.check(pull);
    expect(status).toBe(0);
    expect(summary.match(/The manifest/g)).toHaveLength(1);
    github.merge(pull.number);
    const run = await world.begin();
    const stepOf = new Map(
      Object.values(world.records()).map(({ adapter, file }) => [
        adapter.name,
        Number(/\d+/.exec(file)),
      ]),
    );
    // The base knows no case, and one checkpoint alone knows all ten.
    cluster.reply = (body) => {
      const [n, step = 0] = [numberAskedIn(body), stepOf.get(body["model"])];
      const known = Math.floor(10 - (10 * Math.abs(step - BEST)) / BEST);
      return n !== undefined && n < known ? String(2 * n) : " Hello there.";
    };
    expect((await run.rest()).failed).toEqual([]);
    await world.followUp();

    const comment = world.comment(pull.number);
    expect(comment).toContain(`💤 Idle: ${COUNT}`);
    expect(comment).toMatch(
      new RegExp(
        `\\| 1\\. .run-checkpoint-${BEST}_v1. .* 10 of 10 .* Better than its base`,
      ),
    );
    expect(comment).toMatch(
      new RegExp(
        `from step 1 to step ${COUNT}" 1 --> ${COUNT}\n.*\n {2}line \\[(0, )+10,`,
      ),
    );
    expect(comment).toMatch(
      new RegExp(
        `To ship .run-checkpoint-${BEST}_v1.*\n\n.{3}yaml\nmodel_repo: \\S+checkpoint-${BEST}\n`,
      ),
    );
    expect(/```yaml[^`]*/.exec(comment)?.[0]).not.toMatch(
      /adapter|idle_minutes/,
    );
    expect(
      Object.values(world.records())
        .flatMap(({ warnings }) => warnings)
        .join(),
      "each has its reviewed commit",
    ).not.toContain("resolved after the merge");
    expect(
      Object.values(world.statuses(recordOf(world, 1).changes[0].commit)),
    ).toEqual(Array(COUNT).fill("success"));
    expect(world.jobs.length).toBeLessThanOrEqual(10);
    expect(github.requests.length).toBeLessThan(5 * COUNT);
    expect(cluster.startedPods).toHaveLength(1);
    await world.expectSettled(0);

    // The check and the plan each read the base's header, and the upload reads it and then the whole file.
    expect(hub.requests.filter(({ host }) => host === "cdn")).toHaveLength(4);
    expect(await storedFolders(world)).toHaveLength(COUNT + 1);
    const { completions } = cluster;
    expect(
      completions.filter(
        ({ body }) =>
          body["model"] === NO_ADAPTER && numberAskedIn(body) !== undefined,
      ),
    ).toHaveLength(10);
    const notes = Object.values(world.records()).map(({ stress }) =>
      stress.notes.join(),
    );
    expect(
      countBy(notes, (note) => String(note.includes("sweep ran once"))),
    ).toEqual({ false: 1, true: COUNT - 1 });
    const atOnce = completions.map(
      ({ start: time }) =>
        uniq(
          completions
            .filter((one) => one.start <= time && time < one.end)
            .map(({ body }) => body["model"]),
        ).length,
    );
    expect(Math.max(...atOnce)).toBeGreaterThan(1);
    expect(Math.max(...atOnce)).toBeLessThanOrEqual(SLOTS);
    process.stderr.write(
      `${COUNT} adapters took ${world.jobs.length} jobs and ${github.requests.length} API requests.\n`,
    );

    world.revert(pull.number);
    expect((await world.run()).failed).toEqual([]);
    expect(uniq(Object.values(world.states()))).toEqual(["torndown"]);
    await collect(world);
    expect(await storedFolders(world)).toEqual([]);
  }, 900_000);

  test("come and go without a restart, fail alone, and stay in the store while a pod may read them", async () => {
    const world = await begin({
      cluster: {
        platform: "deployment",
        endpoint: "http://127.0.0.1:1/{name}",
      },
    });
    const { cluster } = world;
    world.merge({
      "paddock.yaml": world.settingsWith({
        cluster: { endpoint: `${cluster.url}/{name}` },
      }),
    });
    const first = world.merge(await checkpoints(world, [1]));
    await world.run();
    const pods = await cluster.pods();
    const ask = await openGateway(world);

    const second = world.merge(await checkpoints(world, [2, 3, 4]));
    const run = await world.begin();
    const nameOf = (step: number) => recordOf(world, step).adapter.name;
    const [unfetched, untrained] = [nameOf(3), nameOf(4)];
    cluster.fetchFailure = (name) =>
      name === unfetched ? "Could not connect to the endpoint URL" : undefined;
    cluster.likelihood = (_, name) => (name && name !== untrained ? 0.6 : 0.5);
    await run.rest();
    expect([2, 3, 4].map((step) => recordOf(world, step))).toMatchObject([
      { status: "deployed" },
      {
        failure: {
          fault: "platform",
          message: expect.stringContaining("Could not connect"),
          fix: expect.stringContaining("store_secret"),
        },
      },
      {
        failure: {
          fault: "input",
          message: expect.stringContaining("changes nothing"),
        },
      },
    ]);
    await eventually(() => Promise.all([1, 2].map(ask))).toEqual([200, 200]);
    expect(
      new Set(cluster.completions.slice(-2).map(({ body }) => body["model"])),
    ).toEqual(new Set([1, 2].map(nameOf)));

    const Key = `${cluster.namespace}/${nameOf(2)}/adapter_model.safetensors`;
    await world.minio.client.send(
      new DeleteObjectCommand({ Bucket: BUCKET, Key }),
    );
    await world.run({ scheduled: true });
    await world.followUp();
    expect(
      await world.storedKeys(),
      "a lost adapter is stored again",
    ).toContain(Key);

    world.revert(second.number);
    await world.run();
    await collect(world);
    expect(await storedFolders(world)).toHaveLength(5);
    expect(await cluster.pods()).toEqual(pods);
    expect(await ask(1)).toBe(200);

    world.revert(first.number);
    await world.run();
    await world.expectSettled(0);
    await collect(world);
    expect(await storedFolders(world)).toEqual([]);
  });

  test("go idle one by one, and answer at once while their base runs", async () => {
    // With so short a poll, the first look at a drain ends it.
    const world = await begin({ settings: { gateway: { poll_s: 0.001 } } });
    const reconcile = () => world.job("reconcile", { run: 900 }).result;
    const busy = world.merge(await checkpoints(world, [1]));
    world.merge(await checkpoints(world, [2], { idle_minutes: 0.001 }));
    await world.run();
    const ask = await openGateway(world);
    expect(await ask(1)).toBe(200);
    await reconcile();
    expect([1, 2].map((step) => recordOf(world, step))).toMatchObject([
      { status: "deployed" },
      { reason: "idle" },
    ]);

    world.merge(await checkpoints(world, [2], { idle_minutes: 0 }));
    await world.run();
    expect(await ask(2)).toBe(200);
    expect(recordOf(world, 2).reason).toBe("idle");
    world.revert(busy.number);
    await world.run();
    expect(recordOf(world, 2).status, "that request has woken it").toBe(
      "deployed",
    );
    expect(await ask(2)).toBe(200);
    expect(world.cluster.startedPods).toHaveLength(1);
  });

  test("get another service once a pod's disk is full", async () => {
    const adapter_disk_gib = (2.5 * ADAPTER_BYTES) / 2 ** 30;
    const world = await begin({ cluster: { adapter_disk_gib } });
    world.merge(await checkpoints(world, [1, 2, 3], { idle_minutes: 0 }));
    expect(await world.terminal(["sync"])).toMatchObject({ status: 0 });
    expect([1, 2, 3].map((step) => recordOf(world, step))).toMatchObject(
      [1, 1, 2].map((generation) => ({
        reason: "idle",
        service: { adapters: { generation } },
      })),
    );
    expect(world.cluster).toMatchObject({
      peakGpus: 1,
      startedPods: { length: 2 },
    });
  });
});
