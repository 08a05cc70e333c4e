import { once } from "node:events";
import { mkdir, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { median } from "es-toolkit";
import getPort from "get-port";
import * as z from "zod";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { OPERATIONS } from "#apps/gateway/operations.ts";
import { document, table } from "#base/documents/markdown.ts";
import { PlatformError } from "#base/errors.ts";
import { ChildProcess } from "#base/io/child-process.ts";
import { postJson } from "#base/io/json-post.ts";
import type { Supervision } from "#base/progress.ts";
import { percentilesOf, seededRandom } from "#base/statistics.ts";
import { MINUTE_MS } from "#base/units.ts";
import { waitUntil } from "#base/wait.ts";
import { openSource } from "#connect/adapters.ts";
import type { Conversation, Message } from "#model/prompt/conversation.ts";
import { PRESETS } from "#model/prompt/presets.ts";
import { readBundledConversations } from "#model/prompt/read-conversations.ts";
import { readText } from "#model/weights/checkpoint/source.ts";
import {
  ROUTING_KEY,
  type Route,
  type Routing,
} from "#pipeline/arena/leaderboard/routing.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { generationSchema } from "#spec/submission/schema.ts";
import { PADDOCK } from "./commands.ts";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const WARM_UP = 100;
const REQUESTS_PER_ROUND = 100;
const WORDS_PER_MESSAGE = 25;
/** Enough messages for a conversation of more than 1,024 tokens. */
const LONG_HISTORY = 40;
const TURNS = 25;

const FORMATTERS: Record<string, Route["formatter"]> = {
  templates: { ...PRESETS.pygmalion, truncate_by_message: false },
  chat_template: { preset: "chat_template", truncate_by_message: false },
};

/** A stand-in engine that answers at once. It keeps the last request, so that the benchmark can repeat it without the gateway. */
async function startEngine(): Promise<{
  url: string;
  last: () => object;
  stop: () => void;
}> {
  let last = {};
  const choices = Array.from({ length: 8 }, (_, index) => ({
    index,
    text: " A reply of about the usual length, with nothing much to say.",
    finish_reason: "stop",
  }));
  const server = createServer((request, response) => {
    void json(request).then((body) => {
      last = z.looseObject({}).parse(body);
      return response.end(JSON.stringify({ choices }));
    });
  });
  const port = await getPort({ host: "127.0.0.1" });
  await once(server.listen(port, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${port}`,
    last: () => last,
    stop: () => void server.close(),
  };
}

async function fillStore(
  scratch: string,
  url: string,
  signal: AbortSignal,
): Promise<void> {
  const source = await openSource(
    { model_repo: MODEL },
    settingsSchema.parse({}),
    signal,
  );
  const weights = join(scratch, "weights");
  await mkdir(weights);
  for (const name of ["tokenizer.json", "tokenizer_config.json"]) {
    await writeFile(join(weights, name), (await readText(source, name)) ?? "");
  }
  const routing: Routing = {
    format_version: 1,
    battle_budget: 1,
    models: Object.entries(FORMATTERS).map(([id, formatter]) => ({
      id,
      name: id,
      endpoint: { url, engine: "vllm" },
      weights: { url: weights },
      formatter,
      generation_params: generationSchema.parse({}),
    })),
    blends: [],
  };
  const store = new FolderObjects(scratch);
  await store.write(ROUTING_KEY, JSON.stringify(routing));
  await store.write("paddock.yaml", "gateway: {requests_per_minute: 1000000}");
}

/** Each message is random words from the shipped conversations, so that no message repeats. */
async function workloads(): Promise<Record<string, () => Conversation>> {
  const shipped = await readBundledConversations("conversations.jsonl");
  const words = shipped.flatMap(({ messages }) =>
    messages.flatMap(({ text }) => text.split(" ")),
  );
  const random = seededRandom("gateway");
  const any = <T>(items: T[]): T | undefined =>
    items[Math.floor(random() * items.length)];
  const messagesOf = (length: number): Message[] =>
    Array.from({ length }, (_, index) => ({
      role: index % 2 === 0 ? "bot" : "user",
      text: Array.from({ length: WORDS_PER_MESSAGE }, () => any(words)).join(
        " ",
      ),
    }));
  const fresh = (length: number): Conversation => ({
    bot_name: "Bot",
    user_name: "User",
    memory: "",
    prompt: "",
    ...any(shipped),
    messages: messagesOf(length),
  });
  let growing = fresh(LONG_HISTORY);
  return {
    Short: () => fresh(4),
    Growing() {
      growing =
        growing.messages.length < LONG_HISTORY + 2 * TURNS
          ? { ...growing, messages: [...growing.messages, ...messagesOf(2)] }
          : fresh(LONG_HISTORY);
      return growing;
    },
    "Long, never seen": () => fresh(LONG_HISTORY),
  };
}

async function timed<T>(
  question: { url: string; body: object; schema: z.ZodType<T> },
  signal: AbortSignal,
): Promise<{ answer: T; ms: number }> {
  const start = performance.now();
  const answer = await postJson(
    { ...question, subject: "The server", fix: "Run the benchmark again." },
    { timeoutSeconds: 30, signal },
  );
  return { answer, ms: performance.now() - start };
}

/** Times chats through the gateway, each followed by the same request straight to the engine. */
export async function benchmarkGateway(
  { scratch, rounds }: { scratch: string; rounds: number },
  { progress, signal }: Supervision,
): Promise<string> {
  const engine = await startEngine();
  const port = await getPort({ host: "127.0.0.1" });
  const url = `http://127.0.0.1:${port}`;
  const requests = rounds * REQUESTS_PER_ROUND;

  async function measure(
    id: string,
    next: () => Conversation,
  ): Promise<string[]> {
    const pairs = [];
    for (let count = 0; count < WARM_UP + requests; count += 1) {
      const through = await timed(
        {
          url: `${url}/models/${id}/chat`,
          body: next(),
          schema: OPERATIONS.chat.result,
        },
        signal,
      );
      const direct = await timed(
        {
          url: `${engine.url}/v1/completions`,
          body: engine.last(),
          schema: z.object({}),
        },
        signal,
      );
      pairs.push({ through, direct });
    }
    const kept = pairs.slice(WARM_UP);
    const added = kept.map(({ through, direct }) => through.ms - direct.ms);
    return [
      median(kept.map(({ through }) => through.answer.prompt_tokens)).toFixed(
        0,
      ),
      ...[
        median(kept.map(({ direct }) => direct.ms)),
        median(kept.map(({ through }) => through.ms)),
        median(added),
        percentilesOf(added)["95"] ?? Number.NaN,
      ].map((ms) => ms.toFixed(2)),
    ];
  }

  const rows = [
    [
      "Conversation",
      "Formatter",
      "Tokens",
      "Direct",
      "Gateway",
      "Added",
      "Added, p95",
    ],
  ];
  let gateway: ChildProcess | undefined;
  try {
    await fillStore(scratch, engine.url, signal);
    const [program = "", ...args] = PADDOCK;
    const config = join(scratch, "paddock.yaml");
    gateway = new ChildProcess({
      program,
      args: [
        ...args,
        "gateway",
        `--port=${port}`,
        `--store=${scratch}`,
        `--config=${config}`,
      ],
      env: { PADDOCK_GATEWAY_TOKEN: "" },
    });
    await waitUntil(
      async () => (await isHealthy(url)) && (await fetch(`${url}/ready`)).ok,
      {
        limitMs: MINUTE_MS,
        intervalMs: 100,
        signal,
        timeoutError: () =>
          new PlatformError("The gateway did not become ready.", {
            fix: "See its output.",
            log: gateway?.lastLines(),
          }),
      },
    );
    const conversations = Object.entries(await workloads());
    for (const id of Object.keys(FORMATTERS)) {
      for (const [name, next] of conversations) {
        const figures = await progress.during({ label: `${name}, ${id}` }, () =>
          measure(id, next),
        );
        rows.push([name, id, ...figures]);
      }
    }
  } finally {
    await gateway?.stop();
    engine.stop();
  }
  return document([
    `Milliseconds, as medians of ${requests} requests:`,
    table(rows, "right"),
  ]);
}
