// The gateway's CPU time for a request: beside vllm-router, and on each route.

import { readFileSync, readdirSync } from "node:fs";
import { median, range, sumBy } from "es-toolkit";
import { document, table } from "#base/documents/markdown.ts";
import { formatBytes, plural } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import type { Turn } from "#model/prompt/conversation.ts";
import { inTurn } from "./commands.ts";
import {
  BATTLE,
  type Call,
  ROUTES,
  STREAM,
  WHOLE_CHAT,
  check,
  conversationsOf,
} from "./gateway-calls.ts";
import { SERVED } from "./gateway-engine.ts";
import {
  INPUT_TOKENS,
  type Proxy,
  type Rig,
  bytesOf,
  send,
  startRig,
  startRouter,
} from "./gateway-rig.ts";

const CLIENTS = 8;
const KEYS = [10, 1000];
const SIZES: Size[] = [
  // V8 needs thousands of requests to optimize their path.
  { name: "1 KB", bytes: 1e3, distinct: 1000, requests: 2000, warmUp: 10_000 },
  { name: "100 KB", bytes: 1e5, distinct: 16, requests: 160, warmUp: 160 },
  { name: "8 MB", bytes: 8e6, distinct: 1, requests: CLIENTS, warmUp: 0 },
];
/** A request for which the engine streams takes a second. */
const STREAMED = { requests: 2 * CLIENTS, warmUp: 12 * CLIENTS };
/** Each route gets this share of a comparison's requests. */
const ROUTE_SHARE = 0.1;

interface Counts {
  /** In each round. */
  requests: number;
  warmUp: number;
}

interface Size extends Counts {
  name: string;
  bytes: number;
  distinct: number;
}

interface Workload extends Size {
  conversations: Turn[][];
}

/** Sends that many requests, checks each reply, and returns the CPU time for one. */
type Load = (requests: number) => Promise<number>;

interface Run extends Supervision {
  rounds: number;
}

/** Of all its threads, in the kernel too. /proc/PID/stat would round to 10 ms. */
function cpuMsOf({ child }: Proxy): number {
  const folder = `/proc/${child.pid}/task`;
  const nanoseconds = sumBy(readdirSync(folder), (thread) =>
    Number.parseInt(readFileSync(`${folder}/${thread}/schedstat`, "utf8")),
  );
  return nanoseconds / 1e6;
}

/** `ownName` is for a proxy that knows the model by the engine's name. */
export function loadOf(
  proxy: Proxy,
  call: Call,
  { conversations, bytes }: Workload,
  ownName?: string,
): Load {
  const asked = conversations.map(call.body);
  const named = asked[0]?.["model"];
  const model = ownName ?? (typeof named === "string" ? named : "own");
  const bodies = asked.map((body) =>
    bytesOf(ownName ? { ...body, model } : body),
  );
  let sent = 0;
  return async (requests) => {
    const [end, before] = [sent + requests, cpuMsOf(proxy)];
    const client = async (): Promise<void> => {
      while (sent < end) {
        const body = bodies[sent++ % bodies.length] ?? Buffer.of();
        const reply = await send(proxy.url + call.path, body);
        check(call, reply, model);
        if (reply.isCut !== Boolean(call.cuts && bytes > INPUT_TOKENS)) {
          throw new Error(`${call.name} has a wrong paddock-truncated header.`);
        }
      }
    };
    await Promise.all(range(CLIENTS).map(client));
    return (cpuMsOf(proxy) - before) / requests;
  };
}

/** Each load's figure in each round. They take turns, since the machine's speed drifts. */
export async function inRounds(
  loads: Load[],
  { requests, warmUp }: Counts,
  { rounds, signal }: Run,
): Promise<number[][]> {
  const runs = loads.map((load) => ({ load, figures: Array<number>() }));
  await Promise.all(loads.map((load) => load(warmUp)));
  for (const round of range(rounds)) {
    for (const { load, figures } of inTurn(runs, round)) {
      signal.throwIfAborted();
      figures.push(await load(requests));
    }
  }
  return runs.map(({ figures }) => figures);
}

function rounded(ms: number): string {
  return ms.toFixed(ms < 1 ? 3 : ms < 100 ? 1 : 0);
}

async function besideRouter(
  rig: Rig,
  sizes: Workload[],
  run: Run,
): Promise<string> {
  const own = await rig.route("own", "own");
  const rows = [
    [
      "Request",
      "Keys and names",
      "Paddock",
      "vllm-router",
      "Ratio",
      "Its range",
    ],
  ];
  const cases = KEYS.flatMap((keys) => [
    ...sizes
      .slice(0, 1)
      .map((size) => ({ keys, call: STREAM, size: { ...size, ...STREAMED } })),
    ...sizes
      .slice(0, keys === KEYS[0] ? undefined : 1)
      .map((size) => ({ keys, call: WHOLE_CHAT, size })),
  ]);
  const router = await startRouter([rig.engineUrl], run);
  try {
    for (const { keys, call, size } of cases) {
      await rig.publish([
        own,
        ...range(1, keys).map((index) => ({ ...own, id: `other-${index}` })),
      ]);
      const label = `${call.name}, ${size.name}`;
      const loads = [
        loadOf(rig, call, size),
        loadOf(router, call, size, SERVED),
      ];
      const [ours = [], theirs = []] = await run.progress.during(
        { label },
        () => inRounds(loads, size, run),
      );
      const ratios = ours.map((ms, round) => ms / (theirs[round] ?? 0));
      rows.push([
        label,
        String(keys),
        rounded(median(ours)),
        rounded(median(theirs)),
        `${median(ratios).toFixed(2)}×`,
        `${Math.min(...ratios).toFixed(2)}–${Math.max(...ratios).toFixed(2)}`,
      ]);
    }
  } finally {
    await router.child.stop();
  }
  return table(rows, "right");
}

function rowOf(
  rig: Rig,
  call: Call,
  sizes: Workload[],
  run: Run,
): Promise<string[]> {
  return run.progress.during({ label: call.name }, async () => {
    const row = [call.name];
    for (const size of sizes) {
      const load = loadOf(rig, call, size);
      const counts =
        call === BATTLE
          ? { requests: CLIENTS, warmUp: CLIENTS }
          : {
              requests: Math.max(CLIENTS, ROUTE_SHARE * size.requests),
              warmUp: ROUTE_SHARE * size.warmUp,
            };
      const [figures = []] = await inRounds([load], counts, run);
      row.push(rounded(median(figures)));
    }
    return row;
  });
}

export async function benchmarkGateway(
  { scratch, rounds }: { scratch: string; rounds: number },
  supervision: Supervision,
): Promise<string> {
  const run = { ...supervision, rounds };
  const sizes = await Promise.all(
    SIZES.map(async (size) => ({
      ...size,
      conversations: await conversationsOf(size.bytes, size.distinct),
    })),
  );
  const rig = await startRig(scratch, run.signal);
  try {
    const compared = await besideRouter(rig, sizes, run);
    const own = await rig.route("own", "own");

    await rig.publish([
      own,
      await rig.route("limited", "limited"),
      await rig.route("templates", "templates"),
    ]);
    const rows = [["Route", ...sizes.map(({ name }) => name)]];
    for (const call of ROUTES) {
      rows.push(await rowOf(rig, call, sizes, run));
    }
    await rig.publish([own, await rig.route("rival", "own")]);
    rows.push(await rowOf(rig, BATTLE, sizes, run));
    return document([
      `CPU milliseconds for a request, with ${CLIENTS} clients. Medians of ${plural(rounds, "round")}:`,
      compared,
      table(rows, "right"),
      `The gateway's memory peaked at ${formatBytes(await rig.peakBytes())}.`,
    ]);
  } finally {
    await rig.stop();
  }
}
