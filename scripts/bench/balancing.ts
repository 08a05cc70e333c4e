// Multi-turn chats on four simulated replicas, behind round robin, vllm-router and the gateway.

import { setTimeout as sleep } from "node:timers/promises";
import { range, sumBy } from "es-toolkit";
import getPort from "get-port";
import { document, table } from "#base/documents/markdown.ts";
import type { Supervision } from "#base/progress.ts";
import { seededRandom } from "#base/statistics.ts";
import { podNames } from "../../test/support/pod-names.ts";
import {
  CHAT,
  type Rig,
  bytesOf,
  send,
  startRig,
  startRouter,
} from "./gateway-rig.ts";
import { CHARACTERS_PER_TOKEN, SimulatedReplica } from "./simulated-replica.ts";

const HOSTS = range(1, 5).map((last) => `127.0.28.${last}`);
const CLIENTS = 96;
const TURNS = 6;
const [WARM_UP_MS, TIMED_MS] = [8000, 12_000];
const BALANCERS = ["Round robin", "vllm-router", "Paddock"] as const;
const WORKLOADS = [
  {
    name: "64 system prompts of 6,000 tokens",
    prompts: 64,
    tokens: 6000,
    reply: 32,
  },
  {
    name: "A document of 4,000 tokens in each chat",
    prompts: 1e9,
    tokens: 4000,
    reply: 32,
  },
  {
    name: "One system prompt of 6,000 tokens",
    prompts: 1,
    tokens: 6000,
    reply: 32,
  },
  {
    name: "Short prompts, replies of 128 tokens",
    prompts: 1,
    tokens: 20,
    reply: 128,
  },
];

type Workload = (typeof WORKLOADS)[number];

function textOf(subject: string, tokens: number): string {
  return "".padEnd(tokens * CHARACTERS_PER_TOKEN, `${subject} `);
}

/** The requests a second, and the share of prompt tokens that were cached, after the warm-up. */
async function drive(
  { prompts, tokens, reply }: Workload,
  replicas: SimulatedReplica[],
  urlOf: () => string,
): Promise<[number, number]> {
  const endMs = performance.now() + WARM_UP_MS + TIMED_MS;
  let answered = 0;
  const client = async (index: number): Promise<void> => {
    const random = seededRandom(index);
    // The first chats differ in length, so that the clients do not all begin their next at once.
    for (
      let turns = 1 + (index % TURNS);
      performance.now() < endMs;
      turns = TURNS
    ) {
      const system = textOf(String(Math.floor(random() * prompts)), tokens);
      const messages = [{ role: "system", content: system }];
      while (messages.length < 2 * turns && performance.now() < endMs) {
        messages.push({ role: "user", content: textOf(String(random()), 40) });
        const body = bytesOf({ model: "own", messages, max_tokens: reply });
        const { status, text } = await send(urlOf() + CHAT, body);
        if (status !== 200) {
          throw new Error(`A chat was answered ${status}: ${text}`);
        }
        messages.push({ role: "assistant", content: textOf("word", reply) });
        answered += 1;
      }
    }
  };
  const countsAfter = async (
    ms: number,
  ): Promise<Record<"answered" | "asked" | "cached", number>> => {
    await sleep(ms);
    return {
      answered,
      asked: sumBy(replicas, (one) => one.tokens.asked),
      cached: sumBy(replicas, (one) => one.tokens.cached),
    };
  };
  const [first, last] = await Promise.all([
    countsAfter(WARM_UP_MS),
    countsAfter(WARM_UP_MS + TIMED_MS),
    ...range(CLIENTS).map(client),
  ]);
  return [
    (1000 * (last.answered - first.answered)) / TIMED_MS,
    (last.cached - first.cached) / (last.asked - first.asked),
  ];
}

async function measure(
  balancer: (typeof BALANCERS)[number],
  workload: Workload,
  { rig, port }: { rig: Rig; port: number },
  supervision: Supervision,
): Promise<[number, number]> {
  const replicas = HOSTS.map(() => new SimulatedReplica());
  const servers = await Promise.all(
    replicas.map((one, index) => one.listen(HOSTS[index] ?? "", port)),
  );
  const urls = servers.map(({ url }) => url);
  const router =
    balancer === "vllm-router"
      ? await startRouter(urls, supervision)
      : undefined;
  let turn = 0;
  try {
    return await drive(workload, replicas, () =>
      balancer === "Round robin"
        ? (urls[turn++ % urls.length] ?? "")
        : (router ?? rig).url,
    );
  } finally {
    await router?.child.stop();
    servers.forEach(({ stop }) => stop());
  }
}

export async function benchmarkBalancing(
  { scratch }: { scratch: string },
  supervision: Supervision,
): Promise<string> {
  const names = podNames(scratch);
  names.set({ "own-pods.bench.svc": HOSTS });
  const [rig, port] = [
    await startRig(scratch, supervision.signal, names.env),
    await getPort(),
  ];
  try {
    const replicas = {
      service: "own",
      max: HOSTS.length,
      url: `http://own-pods.bench.svc:${port}`,
    };
    await rig.publish([{ ...(await rig.route("own", "own")), replicas }]);
    const rows = [["Chats", ...BALANCERS, "Of round robin", "Of vllm-router"]];
    for (const workload of WORKLOADS) {
      const figures = [];
      for (const balancer of BALANCERS) {
        const label = `${workload.name}, ${balancer}`;
        figures.push(
          await supervision.progress.during({ label }, () =>
            measure(balancer, workload, { rig, port }, supervision),
          ),
        );
      }
      const [robin = 0, router = 0, ours = 0] = figures.map(([rate]) => rate);
      rows.push([
        workload.name,
        ...figures.map(
          ([rate, hits]) => `${rate.toFixed(0)} (${(100 * hits).toFixed(0)}%)`,
        ),
        ...[robin, router].map((theirs) => `${(ours / theirs).toFixed(2)}×`),
      ]);
    }
    return document([
      `Requests a second from ${CLIENTS} clients on simulated replicas, with the share of prompt tokens that were cached:`,
      table(rows, "right"),
    ]);
  } finally {
    await rig.stop();
  }
}
