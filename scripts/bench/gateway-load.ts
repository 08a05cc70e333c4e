// Whether odd bodies, a hung model or many versions harm the gateway's other requests.

import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { median, range } from "es-toolkit";
import * as z from "zod";
import { document, table } from "#base/documents/markdown.ts";
import { formatBytes } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { seededRandom } from "#base/statistics.ts";
import { KIB, MIB } from "#base/units.ts";
import { HUNG } from "./gateway-engine.ts";
import {
  CHAT,
  type Rig,
  type Route,
  bytesOf,
  send,
  startRig,
} from "./gateway-rig.ts";

/** Just under the default max_body_kib. */
const BODY_BYTES = 16 * MIB - KIB;
/** Just under the most values that a body may have. */
const VALUES = 499_000;
/** Those of SmolLM2, Llama 3, Mistral Nemo, Qwen 3 and Gemma 3. */
const VOCABULARIES = [49_152, 128_256, 131_072, 151_669, 262_144];
const VERSIONS = 200;
const HUNG_REQUESTS = 400;
const HEALTHY_REQUESTS = 500;
const LEGACY = "/models/healthy/chat";

const definitionSchema = z.looseObject({
  model: z.looseObject({
    vocab: z.record(z.string(), z.number()),
    merges: z.array(
      z.union([
        z.string(),
        z.array(z.string()).transform((pair) => pair.join(" ")),
      ]),
    ),
  }),
});

/** Adds random merges to a BPE tokenizer, until it has `size` tokens. */
function enlarged(tokenizer: string, size: number): string {
  const definition = definitionSchema.parse(JSON.parse(tokenizer));
  const { vocab, merges } = definition.model;
  const tokens = Object.keys(vocab).filter((token) =>
    /^\p{L}{2,6}$/u.test(token),
  );
  const random = seededRandom(size);
  const any = (): string => tokens[Math.floor(random() * tokens.length)] ?? "";
  for (let id = Object.keys(vocab).length; id < size;) {
    const [left, right] = [any(), any().replace("Ġ", "a")];
    if (!Object.hasOwn(vocab, left + right) && Object.hasOwn(vocab, right)) {
      vocab[left + right] = id++;
      merges.push(`${left} ${right}`);
    }
  }
  return JSON.stringify(definition);
}

/** As many copies as the gateway will parse. */
function filled(item: unknown): unknown[] {
  const json = `${JSON.stringify(item)},`;
  const values = json.match(/[,[{]/g)?.length ?? 1;
  const count = Math.min(BODY_BYTES / json.length, VALUES / values);
  return Array<unknown>(Math.floor(count)).fill(item);
}

function chatOf(content: unknown, model = "healthy"): object {
  return { model, messages: [{ role: "user", content }] };
}

/** Returns the milliseconds that a chat took, and throws if it failed. */
async function chat(rig: Rig, model?: string): Promise<number> {
  const body = bytesOf(chatOf("Hello", model));
  const { status, text, ms } = await send(rig.url + CHAT, body);
  if (status !== 200) {
    throw new Error(`The gateway answered ${text}`);
  }
  return ms;
}

function oddBodies(): [name: string, path: string, body: object | string][] {
  const random = seededRandom("odd");
  const letters = (first: number, count: number, length: number): string =>
    range(KIB)
      .map(() => String.fromCodePoint(first + Math.floor(random() * count)))
      .join("")
      .repeat(length / KIB);
  const word = letters(0x61, 26, BODY_BYTES);
  const chinese = letters(0x4e00, 5000, BODY_BYTES / 3);
  const keys = Object.fromEntries(
    range(VALUES).map((index) => [`k${index}`, 0]),
  );
  const tiny = filled({ role: "user", content: "a" });
  const model = "healthy";
  return [
    ["One word", CHAT, chatOf(word)],
    ["One word, five templates", CHAT, chatOf(word, "templates")],
    ["Chinese, five templates", CHAT, chatOf(chinese, "templates")],
    [
      "Spaces, five templates",
      CHAT,
      chatOf(" ".repeat(BODY_BYTES), "templates"),
    ],
    ["One word, max_input_tokens", CHAT, chatOf(word, "limited")],
    ["Tiny messages", CHAT, { model, messages: tiny }],
    [
      "Tiny messages, five templates",
      CHAT,
      { model: "templates", messages: tiny },
    ],
    [
      "Tiny messages, max_input_tokens",
      CHAT,
      { model: "limited", messages: tiny },
    ],
    [
      "Wrong messages, five templates",
      CHAT,
      { model: "templates", messages: filled({}) },
    ],
    ["Tiny content parts", CHAT, chatOf(filled({ type: "text", text: "a" }))],
    ["Unknown fields", CHAT, { ...chatOf("a"), ...keys }],
    ["Nested lists", CHAT, "[".repeat(VALUES) + "]".repeat(VALUES)],
    ["Too many values", CHAT, "[".repeat(BODY_BYTES)],
    ["Token ids", "/v1/completions", { model, prompt: filled(1) }],
    ["Tiny messages", LEGACY, { messages: tiny }],
    ["Tiny messages, the last wrong", LEGACY, { messages: [...tiny, {}] }],
    ["Unknown fields", LEGACY, { messages: [], ...keys }],
    ["A long name", LEGACY, { messages: [], bot_name: word }],
  ];
}

/** The longest time between two ticks of a 10 ms timer in the gateway. Reading the metric resets it. */
async function longestTick(
  rig: Rig,
  work: () => Promise<unknown>,
): Promise<string> {
  const metric = "nodejs_eventloop_lag_max_seconds";
  await rig.metric(metric);
  await sleep(50);
  await work();
  await sleep(50);
  return (1000 * (await rig.metric(metric))).toFixed(0);
}

async function healthyTimes(rig: Rig): Promise<number[]> {
  await sleep(1000);
  const times = [];
  while (times.length < HEALTHY_REQUESTS) {
    times.push(await chat(rig));
  }
  return times;
}

/** Alternates between the two conditions, since the machine's speed drifts. The first round warms up. */
async function besideHung(rig: Rig, rounds: number): Promise<string> {
  const [alone, beside]: [number[][], number[][]] = [[], []];
  let held = 0;
  while (alone.length <= rounds) {
    alone.push(await healthyTimes(rig));
    const leaving = new AbortController();
    setMaxListeners(0, leaving.signal);
    const open = Promise.allSettled(
      range(HUNG_REQUESTS).map(() =>
        send(rig.url + CHAT, bytesOf(chatOf("Hello", HUNG)), leaving.signal),
      ),
    );
    beside.push(await healthyTimes(rig));
    held = await rig.metric("paddock_gateway_running");
    leaving.abort();
    await open;
  }
  const [before, during] = [alone, beside].map((times) =>
    median(times.slice(1).flat()).toFixed(2),
  );
  return `A healthy model's median is ${before} ms alone, and ${during} ms while a hung one, sent ${HUNG_REQUESTS} requests, holds ${held} places.`;
}

async function manyVersions(rig: Rig): Promise<string> {
  const bases = VOCABULARIES.map((size) => enlarged(rig.tokenizer, size));
  const models: Route[] = [];
  for (const index of range(VERSIONS)) {
    models.push(
      await rig.route(
        `model_v${index}`,
        "templates",
        bases[index % bases.length],
      ),
    );
  }
  const start = performance.now();
  const tick = await longestTick(rig, () => rig.publish(models));
  const seconds = (performance.now() - start) / 1000;
  for (const { id } of models) {
    await chat(rig, id);
  }
  const [count, peak] = [
    await rig.metric("paddock_gateway_tokenizers"),
    await rig.peakBytes(),
  ];
  return `${VERSIONS} versions of ${bases.length} base models were ready in ${seconds.toFixed(0)} s, with a longest tick of ${tick} ms. They share ${count} tokenizers, and memory peaked at ${formatBytes(peak)}.`;
}

export async function benchmarkGatewayLoad(
  { scratch, rounds }: { scratch: string; rounds: number },
  { progress, signal }: Supervision,
): Promise<string> {
  const rig = await startRig(scratch, signal);
  try {
    await rig.publish([
      await rig.route("healthy", "own"),
      await rig.route(HUNG, "own"),
      await rig.route("limited", "limited"),
      await rig.route("templates", "templates"),
    ]);
    const hung = await progress.during({ label: "A hung model" }, () =>
      besideHung(rig, rounds),
    );
    const rows = [
      ["Body", "Route", "Status", "Answered in, ms", "Longest tick, ms"],
    ];
    for (const [name, path, body] of oddBodies()) {
      const bytes =
        typeof body === "string" ? Buffer.from(body) : bytesOf(body);
      let figures: string[] = [];
      const tick = await longestTick(rig, async () => {
        const { status, ms } = await send(rig.url + path, bytes);
        figures = [String(status), ms.toFixed(0)];
      });
      rows.push([name, path, ...figures, tick]);
    }
    const many = await progress.during({ label: "Many versions" }, () =>
      manyVersions(rig),
    );
    return document([table(rows, "right"), hung, many]);
  } finally {
    await rig.stop();
  }
}
