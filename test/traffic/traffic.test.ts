// The gateway that Paddock deploys, in front of replicas that the real HPA scales.

import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { AssumeRoleCommand, STSClient } from "@aws-sdk/nested-clients/sts";
import { range, sample, uniq } from "es-toolkit";
import { describe, expect, onTestFinished, test } from "vitest";
import { withStore } from "#apps/init/templates.ts";
import { kubeconfigFor } from "../support/cluster/api.ts";
import { endpointsOf, playKeda } from "../support/cluster/keda.ts";
import { SECRET, TOKEN } from "../support/gateway.ts";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { findProgram } from "../support/programs.ts";
import {
  BUCKET,
  type World,
  eventually,
  submission,
  useWorlds,
} from "../support/world.ts";
import { USAGE, playPodNetwork } from "./pod-network.ts";
import { startPrometheus } from "./prometheus.ts";

const BIN = resolve(process.env["PADDOCK_TEST_VLLM"] ?? ".tools/vllm", "bin");
const KEY = "the-key-of-the-support-app";
const GATEWAY = {
  cluster: "main",
  poll_s: 1,
  keys: { app: { sha256: hash("sha256", KEY) } },
};
const FILE = "submissions/support.yaml";

const { start, unavailable } = useWorlds();
const python = findProgram(`${BIN}/python`, ".ci/install-engines");
const prometheus = findProgram("prometheus", "apt-get install prometheus");

/** Keys that have only the rights of the shipped policy. */
async function leastRights({ minio, cluster }: World) {
  const {
    AWS_ACCESS_KEY_ID: accessKeyId,
    AWS_SECRET_ACCESS_KEY: secretAccessKey,
  } = minio.env;
  const client = new STSClient({
    endpoint: minio.endpoint,
    region: "us-east-1",
    credentials: { accessKeyId, secretAccessKey },
  });
  const template = readFileSync("cluster/gateway/store-policy.json", "utf8");
  const Policy = JSON.stringify(
    JSON.parse(withStore(template, `s3://${BUCKET}/${cluster.namespace}`)),
  );
  const { Credentials } = await client.send(
    new AssumeRoleCommand({
      RoleArn: "arn:minio:iam:::role/gateway",
      RoleSessionName: "gateway",
      Policy,
    }),
  );
  return {
    AWS_ACCESS_KEY_ID: Credentials?.AccessKeyId,
    AWS_SECRET_ACCESS_KEY: Credentials?.SecretAccessKey,
    AWS_SESSION_TOKEN: Credentials?.SessionToken,
  };
}

async function begin(platform: string, gateway: object = {}) {
  const world = await start({ cluster: { platform }, pipeline: { poll_s: 1 } });
  const { cluster } = world;
  const { admin } = cluster;
  const configure = (changes: object = {}) =>
    world.settingsWith({
      cluster:
        platform === "deployment" ? { endpoint: `${cluster.url}/{name}` } : {},
      settings: { gateway: { ...GATEWAY, ...gateway, ...changes } },
    });
  const secret = {
    PADDOCK_GATEWAY_TOKEN: TOKEN,
    PADDOCK_GATEWAY_SECRET: SECRET,
    ...(await leastRights(world)),
  };
  await admin.apply({
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "paddock-gateway" },
    stringData: secret,
  });
  cluster.reply = () => "Hi there.";
  const network = playPodNetwork(cluster, BIN);
  const clock = await playKeda(cluster);

  // Plays the gateway's Service.
  let gateways: string[] = [];
  const listGateways = async () =>
    (gateways = (await endpointsOf(cluster, "paddock-gateway")).map(
      ({ address }) => `${address}:8080`,
    ));
  const statuses: unknown[] = [];
  const call = (path: string, body: object, key = KEY) =>
    fetch(`http://${sample(gateways)}${path}`, {
      method: "POST",
      headers: {
        authorization: `Bearer ${key}`,
        "content-type": "application/json",
      },
      body: JSON.stringify(body),
    });
  let asked = 0;
  async function ask() {
    const messages = [{ role: "user", content: `Hello ${(asked += 1)}` }];
    const status = await call("/v1/chat/completions", {
      model: "support",
      messages,
      stream: asked % 2 === 0,
    }).then(async (reply) => {
      const text = await reply.text();
      return text.includes("Hi") ? reply.status : `${reply.status} ${text}`;
    }, String);
    statuses.push(status);
    return status;
  }

  /** Keeps this many requests open, until the returned function is called. */
  function load(clients: number) {
    const end = AbortSignal.timeout(300_000);
    const over = new AbortController();
    const repeat = async (work: () => Promise<unknown>) => {
      for (; !over.signal.aborted && !end.aborted; await sleep(5)) {
        await work();
      }
    };
    const all = Promise.all([
      ...range(clients).map(() => repeat(ask)),
      repeat(() => listGateways().then(() => sleep(500))),
    ]);
    const stop = async () => {
      over.abort();
      await all;
    };
    onTestFinished(stop);
    return stop;
  }

  const pods = async () =>
    (await cluster.pods())
      .filter(({ gpus, terminating }) => gpus > 0 && !terminating)
      .map(({ name }) => name);
  const expectPods = (count: number) => eventually(pods).toHaveLength(count);
  async function merge(files: Record<string, string | null>) {
    const pull = world.merge(files);
    expect((await world.run()).failed).toEqual([]);
    return pull;
  }
  const scale = (replicas: unknown) =>
    merge({ [FILE]: submission({ serving: { replicas } }) });
  return {
    world,
    network,
    clock,
    secret,
    configure,
    listGateways,
    statuses,
    call,
    ask,
    load,
    pods,
    expectPods,
    merge,
    scale,
  };
}

describe.skipIf(unavailable || !python || !prometheus)(
  "a deployed gateway",
  () => {
    test("fails no request while a Deployment follows the load, changes its range and wakes, and while it is rolled itself", async () => {
      const {
        world,
        network,
        clock,
        secret,
        configure,
        listGateways,
        statuses,
        ask,
        load,
        pods,
        expectPods,
        merge,
        scale,
      } = await begin("deployment");
      const { cluster, github } = world;
      await merge({
        "paddock.yaml": configure(),
        [FILE]: submission({ serving: { replicas: 2 } }),
      });
      await eventually(listGateways).toHaveLength(2);
      const query = await startPrometheus(
        prometheus,
        await listGateways(),
        secret,
      );
      // Each gateway learns of the first version at its own next poll.
      await eventually(() => Promise.all(range(24).map(ask))).toEqual(
        Array(24).fill(200),
      );
      statuses.splice(0, Infinity, 200);

      const fixed = await pods();
      const lighter = load(16);
      await scale({ min: 1, max: 3, target: 10 });
      expect(await pods(), "no pod that is needed is dropped").toEqual(
        expect.arrayContaining(fixed),
      );
      await lighter();
      const light = load(9);
      await expectPods(1);
      const heavy = load(27);
      await expectPods(3);
      const three = await pods();
      await eventually(() => uniq(network.served.slice(-60))).toHaveLength(3);
      expect(await world.terminal(["sync"])).toMatchObject({ status: 0 });
      expect(await pods(), "a sync resets nothing").toEqual(three);
      await heavy();
      await expectPods(1);
      await light();

      const { panels } = JSON.parse(
        readFileSync("cluster/gateway/dashboard.json", "utf8"),
      );
      for (const { expr } of panels.flatMap(({ targets }) => targets)) {
        const text = expr
          .replaceAll(/\$__(rate_interval|range)/g, "5m")
          .replace("$__interval_ms", "1000")
          .replace("$__interval", "1s");
        expect([text, (await query(text)).some(Number.isFinite)]).toEqual([
          text,
          true,
        ]);
      }
      await eventually(() =>
        query(
          'sum(paddock_gateway_input_tokens_total{name="support",key="app"})',
        ),
      ).toEqual([network.served.length * USAGE.prompt_tokens]);

      clock.speed = 600;
      await scale({ min: 0, max: 3, target: 10 });
      await expectPods(0);
      const sync = await world.terminal(["sync", "--json"]);
      expect(JSON.parse(sync.stdout).troubles).toEqual([]);
      expect((await world.terminal(["status"])).stdout).toContain(
        "Deployed, healthy",
      );
      expect(await pods()).toEqual([]);
      expect(await ask()).toBe(200);

      const during = load(4);
      const before = await listGateways();
      await merge({ "paddock.yaml": configure({ max_concurrent: 300 }) });
      await eventually(async () =>
        (await listGateways()).filter((one) => !before.includes(one)),
      ).toHaveLength(2);
      await eventually(listGateways).toHaveLength(2);
      const last = await pods();
      await scale(2);
      await eventually(() =>
        cluster.admin.list("HorizontalPodAutoscaler"),
      ).toEqual([]);
      await expectPods(2);
      expect(await pods()).toEqual(expect.arrayContaining(last));
      await during();
      expect(uniq(statuses)).toEqual([200]);
      expect(cluster.peakGpus).toBeLessThanOrEqual(3);
      process.stderr.write(`${statuses.length} requests were answered.\n`);

      const folder = scratchFolder();
      writeFile(folder, "paddock.yaml", configure());
      const doctor = await world.terminal(
        ["doctor"],
        folder,
        writeFile(folder, "admin", kubeconfigFor(cluster.access)),
      );
      expect(doctor.stdout).toMatch(
        /KEDA is installed[^]*support answers through the gateway/,
      );

      await merge({
        "paddock.yaml": configure({ cluster: undefined }),
        [FILE]: null,
      });
      await world.expectSettled(0);
      expect(
        (await cluster.admin.list("Service")).map(
          ({ metadata }) => metadata.name,
        ),
      ).toEqual(["keda"]);
      const texts = [
        network.logs(),
        doctor.stdout,
        sync.stderr,
        ...world.jobs.map(({ output }) => output.stdout),
        ...github.readAll("records", "main").values(),
      ];
      expect(texts.join()).not.toMatch(
        new RegExp([KEY, TOKEN, SECRET].join("|")),
      );
    });

    test("holds an InferenceService at its most replicas while it is measured, and has the rights that it needs in the store", async () => {
      const { world, configure, listGateways, call, expectPods, merge } =
        await begin("kserve", { replicas: 1 });
      const serving = { replicas: { max: 3 } };
      await merge({
        "paddock.yaml": configure(),
        [FILE]: submission({ serving }),
        "submissions/other.yaml": submission({ serving, formatter: "chatml" }),
      });
      expect(world.states()).toEqual({ v1: "deployed", v2: "deployed" });
      expect(
        uniq(world.cluster.completions.map(({ process }) => process)),
      ).toHaveLength(3);
      expect(
        world.cluster.startedPods.filter((name) => name !== "paddock-gateway"),
      ).toHaveLength(3);
      await expectPods(1);

      await listGateways();
      const battle = await (
        await call("/battles", { messages: [{ role: "user", text: "Hello" }] })
      ).json();
      for (const _ of range(2)) {
        expect(
          (await call(`/battles/${battle.id}/vote`, { winner: "tie" })).status,
        ).toBe(200);
      }
      await merge({ [FILE]: null, "submissions/other.yaml": null });
      await expectPods(0);
      expect(await world.cluster.admin.list("ScaledObject")).toEqual([]);
    });
  },
);
