// How the gateway spreads requests over a service's pods, and holds them while it has none.

import { type Socket, connect, createServer } from "node:net";
import { json } from "node:stream/consumers";
import { countBy, range, uniq } from "es-toolkit";
import getPort from "get-port";
import { expect, onTestFinished, test } from "vitest";
import { Pods } from "#apps/gateway/models/pods.ts";
import {
  type GatewayOptions,
  OWN_TEMPLATE,
  PATIENTLY,
  arena,
  metricIn,
} from "../../support/gateway.ts";
import { sendJson, serve } from "../../support/http.ts";
import { scratchFolder } from "../../support/paddock.ts";
import { podNames } from "../../support/pod-names.ts";

const HOSTS = range(1, 5).map((last) => `127.0.27.${last}`);
const NAME = "ant-pods.test.svc";

async function withPods(
  min?: number,
  settings: GatewayOptions["settings"] = {},
) {
  const [port, demandPort] = [await getPort(), await getPort()];
  const scene = {
    broken: new Set<string>(),
    gate: Promise.resolve(),
    open: [] as string[],
  };
  for (const host of HOSTS.slice(0, 3)) {
    const answer = async (request, response) => {
      if (request.method === "GET") {
        return response.end();
      }
      const { stream } = await json(request);
      scene.open.push(host);
      await scene.gate;
      const choices = [{ message: { content: host }, finish_reason: "stop" }];
      if (stream) {
        response.writeHead(200, { "content-type": "text/event-stream" });
        return response.write(`data: {"choices":[{}]}\n\n`, () =>
          response.destroy(),
        );
      }
      return scene.broken.has(host)
        ? sendJson(
            response,
            {
              error: { message: "cannot schedule new futures after shutdown" },
            },
            500,
          )
        : sendJson(response, { choices });
    };
    await serve(answer, undefined, { host, port });
  }

  // Like a cluster IP, it gives each connection to the next pod.
  let ready = HOSTS.slice(0, 1);
  const sockets: Socket[] = [];
  const balancer = createServer((socket) => {
    const pod = connect(port, ready[sockets.push(socket) % ready.length]);
    socket
      .on("error", () => pod.destroy())
      .pipe(pod.on("error", () => socket.destroy()))
      .pipe(socket);
  }).listen(port, "127.0.0.1");
  onTestFinished(() => void balancer.close());

  const names = podNames(scratchFolder());
  const { route, publish, start } = await arena(undefined, names.env);
  const version = {
    ...route("ant_v1"),
    ...OWN_TEMPLATE,
    endpoint: { url: `http://127.0.0.1:${port}`, engine: "vllm" as const },
    replicas: { service: "ant", max: 4, min, url: `http://${NAME}:${port}` },
  };
  await publish([version], [], [], { least_demand: { measured: 96 } });
  const gateway = await start({
    settings,
    args: [`--demand-port=${demandPort}`],
  });
  const send = (first: string, later: object[] = [], fields = {}) =>
    gateway.call("/v1/chat/completions", {
      model: "ant_v1",
      messages: [{ role: "user", content: first }, ...later],
      ...fields,
    });
  return {
    ...gateway,
    scene,
    send,
    list: (hosts: string[]) => names.set({ [NAME]: hosts }),
    balance: (hosts: string[]) => (ready = hosts),
    disconnect: () => sockets.forEach((socket) => socket.destroy()),
    podOf: async (...request: Parameters<typeof send>) =>
      (await send(...request)).body.choices?.[0].message.content,
    demand: async (service = "ant") =>
      (
        await (
          await fetch(`http://127.0.0.1:${demandPort}/demand/${service}`)
        ).json()
      ).requests,
  };
}

test("a new pod gets its share, and a conversation stays on its pod while that has room", async () => {
  const { list, podOf, scene } = await withPods();
  list(HOSTS.slice(0, 1));
  expect(await podOf("Hello")).toBe(HOSTS[0]);
  list(HOSTS.slice(0, 3));
  let count = 0;
  await expect
    .poll(() => podOf(`New ${(count += 1)}`), PATIENTLY)
    .not.toBe(HOSTS[0]);
  const pods = [];
  for (const chat of range(90)) {
    pods.push(await podOf(`Chat ${chat}`));
    expect(
      await podOf(`Chat ${chat}`, [{ role: "assistant", content: "Hi" }]),
    ).toBe(pods.at(-1));
  }
  expect(Math.min(...Object.values(countBy(pods, String)))).toBeGreaterThan(10);
  expect(uniq(pods)).toHaveLength(3);

  let release;
  scene.gate = new Promise((resolve) => (release = resolve));
  scene.open.length = 0;
  const same = Promise.all(range(60).map(() => podOf("Hello")));
  await expect.poll(() => scene.open.length, PATIENTLY).toBe(60);
  release();
  expect(
    Math.max(...Object.values(countBy(await same, String))),
  ).toBeLessThanOrEqual(1.5 * 20 + 5);
});

test("one popular system prompt leaves no pod idle", () => {
  const pods = new Pods("http://ant-pods.test.svc:8000");
  pods.list = range(4).map((hash) => ({ hash, open: 0, failedMs: -Infinity }));
  for (const conversation of range(96)) {
    pods.pick({ conversation, shared: 7 }, new Set()).open += 1;
  }
  expect(Math.min(...pods.list.map(({ open }) => open))).toBeGreaterThan(10);
});

test("a request that a pod refuses or fails goes to another, unless its reply has begun", async () => {
  const { list, podOf, send, chat, scene } = await withPods();
  list(HOSTS.slice(1));
  scene.broken.add(HOSTS[1]);
  expect(
    uniq(await Promise.all(range(20).map((one) => podOf(`Chat ${one}`)))),
  ).toEqual([HOSTS[2]]);
  expect((await chat("ant_v1")).body.reply).toBe(HOSTS[2]);
  scene.open.length = 0;
  expect((await send("Hello", [], { stream: true })).text).toContain(
    "did not answer",
  );
  expect(scene.open).toHaveLength(1);
  scene.broken.add(HOSTS[2]);
  expect((await send("Hello")).status).toBe(502);
});

test("a pod is found among many that have gone, and a request that every pod fails makes none avoided", async () => {
  const { list, podOf, send, scene } = await withPods();
  list([
    ...range(10, 20).map((last) => `127.0.27.${last}`),
    ...HOSTS.slice(0, 3),
  ]);
  const chats = () => Promise.all(range(60).map((one) => podOf(`Chat ${one}`)));
  const before = await chats();
  expect(uniq(before).toSorted(Intl.Collator().compare)).toEqual(
    HOSTS.slice(0, 3),
  );
  HOSTS.forEach((host) => scene.broken.add(host));
  expect((await send("Hello")).status).toBe(502);
  scene.broken.clear();
  expect(uniq(await chats())).toHaveLength(3);
});

test("behind a single address, connections are renewed, and a failure is tried on a new one", async () => {
  const { podOf, balance, scene } = await withPods();
  expect(await podOf("Hello")).toBe(HOSTS[0]);
  balance(HOSTS.slice(0, 2));
  await expect.poll(() => podOf("Hello"), PATIENTLY).toBe(HOSTS[1]);
  scene.broken.add(HOSTS[1]);
  expect(await podOf("Hello")).toBe(HOSTS[0]);
});

test.each([
  ["no pod", []],
  ["only a pod that has gone", HOSTS.slice(3)],
])(
  "from zero, with %s in DNS, requests wait and count as demand",
  async (_, hosts) => {
    const { list, balance, podOf, send, demand, call } = await withPods(0, {
      max_held: 3,
      poll_s: 1,
    });
    list(hosts);
    balance(HOSTS.slice(3));
    expect([
      await demand(),
      await demand("measured"),
      await demand("constructor"),
    ]).toEqual([0, 96, 0]);
    const waiting = Promise.all(range(3).map((one) => podOf(`Chat ${one}`)));
    const held = async () =>
      metricIn(
        (await call("/metrics")).text,
        "paddock_gateway_held_requests",
        "ant_v1",
      );
    await expect.poll(held, PATIENTLY).toBe(3);
    const { status, headers } = await send("One too many");
    expect([status, headers.get("retry-after")]).toEqual([503, "30"]);
    await expect.poll(demand, PATIENTLY).toBeCloseTo(3, 1);
    list(HOSTS.slice(0, 1));
    expect(await waiting).toEqual(Array(3).fill(HOSTS[0]));
    await expect.poll(demand, PATIENTLY).toBe(0);
  },
);

test("a request that has waited for hold_s gets 503", async () => {
  const { send, balance, disconnect } = await withPods(0, { hold_s: 0.3 });
  expect(
    (await send("Hello")).status,
    "outside the cluster, it has the service's address",
  ).toBe(200);
  balance(HOSTS.slice(3));
  disconnect();
  const { status, body } = await send("Hello");
  expect([status, body.error.message]).toEqual([
    503,
    expect.stringContaining("waited for 0.3 s"),
  ]);
});
