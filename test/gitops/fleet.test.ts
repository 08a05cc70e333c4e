// Scaling, health, logs and redeploys of many services.

import { setTimeout as sleep } from "node:timers/promises";
import { GetObjectCommand } from "@aws-sdk/client-s3";
import { mapValues, range } from "es-toolkit";
import { describe, expect, test } from "vitest";
import { startGateway } from "../support/gateway.ts";
import {
  BUCKET,
  type World,
  atTemperature,
  eventually,
  ownService,
  submission,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/support.yaml";
const SERVICES = Number(process.env["PADDOCK_TEST_SERVICES"] ?? 4);
const IMAGE = "vllm/vllm-openai:v0.33.0";

const withReplicas = (replicas: number, temperature = 1) =>
  atTemperature(temperature, { serving: { replicas } });
const services = (count: number) =>
  Object.fromEntries(
    range(1, count + 1).map((number) => [
      `submissions/team/${number}.yaml`,
      ownService(number),
    ]),
  );
const uidsOf = async ({ cluster }: World) =>
  (await cluster.pods()).map(({ uid }) => uid);

const gatewayOf = ({ cluster, minio }: World) =>
  startGateway({
    store: `s3://${BUCKET}/${cluster.namespace}`,
    env: minio.env,
    settings: { poll_s: 0.1 },
  });

describe.skipIf(unavailable)("a fleet", () => {
  test("goes from one replica to two and back on two GPUs, with the first pod untouched", async () => {
    const world = await start({
      files: { [FILE]: withReplicas(1) },
      cluster: { max_gpus: 2, replace: true },
    });
    await world.terminal(["sync"]);
    const [first] = await uidsOf(world);
    const { service, stress } = world.records()["v1"];

    const pull = world.github.openPull({ [FILE]: withReplicas(2) });
    await world.check(pull);
    expect(world.comment(pull.number)).toMatch(
      /Scale[^]*2 replicas[^]*no pod restarts/,
    );
    world.github.merge(pull.number);
    expect((await world.run()).failed).toEqual([]);
    expect(await uidsOf(world)).toEqual(
      expect.toSatisfy((uids) => uids.length === 2 && uids.includes(first)),
    );
    expect(world.records()).toEqual({
      v1: expect.objectContaining({
        service: { ...service, replicas: 2 },
        stress,
      }),
    });
    expect(world.comment(pull.number)).toContain(
      "These figures are for 1 replica",
    );

    const both = await uidsOf(world);
    for (const change of [
      { "submissions/other.yaml": withReplicas(2, 0.5) },
      { [FILE]: withReplicas(1) },
    ]) {
      world.merge(change);
      expect((await world.terminal(["sync"])).status).toBe(0);
      expect(await uidsOf(world)).toEqual(both);
    }

    world.cluster.holdTermination = true;
    world.merge({ "submissions/other.yaml": null });
    const syncing = world.terminal(["sync"]);
    await eventually(async () =>
      (await world.cluster.pods()).filter((pod) => pod.terminating),
    ).toHaveLength(1);
    expect(world.services()).toMatchObject([
      { held: 2, spec: { replicas: 1 } },
    ]);
    world.cluster.holdTermination = false;
    await syncing;
    await world.expectSettled(1);
    expect(await uidsOf(world)).toHaveLength(1);
    expect([world.cluster.peakGpus, world.cluster.startedPods.length]).toEqual([
      2, 2,
    ]);
  });

  test("a range fails with its cause where KEDA is missing, and a key is revoked while a teardown is on hold", async () => {
    const world = await start({ pipeline: { tries: 1 } });
    const withKeys = (keys: object) =>
      world.settingsWith({ settings: { gateway: { cluster: "main", keys } } });
    const keys = { app: { sha256: "a".repeat(64) } };
    const files = Object.fromEntries(
      range(1, 7).map((number) => [
        `submissions/${number}.yaml`,
        ownService(number),
      ]),
    );
    world.merge({
      ...files,
      "paddock.yaml": withKeys(keys),
      "submissions/range.yaml": submission({
        serving: { replicas: { max: 2 } },
      }),
    });
    await world.terminal(["sync"]);
    expect(world.records()["v7"].failure.message).toContain(
      "the cluster has no KEDA",
    );
    const published = async () => {
      const Key = `${world.cluster.namespace}/arena/routing.json`;
      const { Body } = await world.minio.client.send(
        new GetObjectCommand({ Bucket: BUCKET, Key }),
      );
      return JSON.parse((await Body?.transformToString()) ?? "");
    };
    expect((await published()).keys).toEqual(keys);

    world.merge({
      ...mapValues(files, () => null),
      "paddock.yaml": withKeys({}),
    });
    expect((await world.run()).failed).toEqual(["plan"]);
    expect(await published()).toMatchObject({ models: { length: 6 } });
    expect((await published()).keys).toEqual({});
    world.merge({ "paddock.yaml": withKeys(keys) });
    expect((await world.terminal(["sync"])).stderr).toContain("on hold");
    expect((await published()).keys).toEqual(keys);
  });

  test("a service that dies is told on its pull request, shown by status and logs, and leaves the battles", async () => {
    const world = await start({ cluster: { max_gpus: 3 } });
    const { cluster } = world;
    const { number } = world.merge(services(2));
    await world.run();
    const { name } = world.records()["v1"].service;
    cluster.behave = (service) => (service.name === name ? "crash" : "ready");
    await world.run({ scheduled: true });
    const cause = "No available memory for the cache blocks";
    expect(world.comment(number)).toMatch(
      new RegExp(`🚨 Unhealthy[^]*unhealthy since [^]*${cause}`),
    );
    const { stdout } = await world.terminal(["status"]);
    expect(stdout).toMatch(
      new RegExp(`team/1\\W+Unhealthy\\W+1 .*since 20.*${cause}`),
    );
    expect(stdout).toMatch(
      /team\/2\W+Deployed, healthy[^]*`main`: 2 GPUs used, 1 free, 0 queued/,
    );
    expect(
      JSON.parse((await world.terminal(["status", "team/1", "--json"])).stdout),
    ).toMatchObject([
      {
        status: "deployed",
        name: "team/1",
        health: "unhealthy",
        gpus: 1,
        cost: expect.any(Number),
        outdated: false,
      },
    ]);
    expect((await world.terminal(["logs", "org-model_v1"])).stdout).toMatch(
      new RegExp(
        `BackOff[^]*storage-initializer <==[^]*kserve-container, before its last restart <==[^]*${cause}`,
      ),
    );
    const gateway = await gatewayOf(world);
    expect((await gateway.battle()).text).toContain(
      "A battle needs two models",
    );

    cluster.behave = () => "ready";
    await world.run({ scheduled: true });
    expect(world.comment(number)).not.toContain("nhealthy");
    expect((await gateway.battle()).status).toBeLessThan(300);
  });

  test(
    `${SERVICES} services move to a new image with one GPU to spare, and every name always answers`,
    async () => {
      const world = await start({
        files: services(SERVICES),
        cluster: { max_gpus: SERVICES + 1, replace: true },
      });
      expect((await world.terminal(["sync"])).status).toBe(0);
      world.merge({
        "paddock.yaml": world.settingsWith({ cluster: { image: IMAGE } }),
      });
      expect(
        (await world.terminal(["status"])).stdout.match(/outdated/g),
      ).toHaveLength(SERVICES);

      const gateway = await gatewayOf(world);
      const syncing = world.terminal(["sync", "--redeploy", "all"]);
      const statuses = new Set<number>();
      for (
        let turn = 0;
        !(await Promise.race([syncing, sleep(100)]));
        turn += 1
      ) {
        const model = `team/${1 + (turn % SERVICES)}`;
        statuses.add(
          (await gateway.call("/v1/completions", { model, prompt: "Hi" }))
            .status,
        );
      }
      expect([(await syncing).status, ...statuses]).toEqual([0, 200]);
      expect(
        Object.values(world.records()).map(({ service }) => service.image),
      ).toEqual(Array(SERVICES).fill(IMAGE));
      expect(world.cluster.peakGpus).toBe(SERVICES + 1);
      await world.expectSettled(SERVICES);
    },
    SERVICES * 60_000,
  );

  test("a dispatched redeploy of a folder stops at the first service that fails", async () => {
    const world = await start({
      files: services(3),
      pipeline: { retry_minutes: 60 },
    });
    await world.terminal(["sync"]);
    world.merge({
      "paddock.yaml": world.settingsWith({ cluster: { image: IMAGE } }),
    });
    world.cluster.behave = ({ image }) =>
      image === IMAGE ? "bad-image" : "ready";
    await world.run({
      inputs: { request: "redeploy", targets: "submissions/team/*.yaml" },
    });
    await world.followUp();
    expect(world.cluster.startedPods).toHaveLength(4);
    expect((await world.terminal(["plan"])).stdout).toContain(
      "A redeploy stopped at its first failure",
    );
    expect((await world.terminal(["logs", "team/1"])).stdout).toContain(
      "ImagePullBackOff",
    );
    await world.expectSettled(3);
  });
});
