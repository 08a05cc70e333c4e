// How much time the gateway adds to a request.

import { median } from "es-toolkit";
import { document, table } from "#base/documents/markdown.ts";
import type { Supervision } from "#base/progress.ts";
import { percentilesOf, seededRandom } from "#base/statistics.ts";
import { readBundledConversations } from "#model/prompt/read-conversations.ts";
import { FORMATTERS, type Rig, chat, startRig } from "./gateway-rig.ts";

const WARM_UP = 1000;
const REQUESTS_PER_ROUND = 100;
const WORDS_PER_MESSAGE = 25;
/** Enough messages for a conversation of more than 1,024 tokens. */
const LONG_HISTORY = 40;
const TURNS = 25;

type Messages = { role: string; content: string }[];

/** Each message is random words from the shipped conversations, so that no message repeats. */
async function workloads(): Promise<Record<string, () => Messages>> {
  const shipped = await readBundledConversations("conversations.jsonl");
  const words = shipped.flatMap(({ messages }) =>
    messages.flatMap(({ text }) => text.split(" ")),
  );
  const random = seededRandom("gateway");
  const any = <T>(items: T[]): T | undefined =>
    items[Math.floor(random() * items.length)];
  const messagesOf = (length: number): Messages =>
    Array.from({ length }, (_, index) => ({
      role: index % 2 === 0 ? "assistant" : "user",
      content: Array.from({ length: WORDS_PER_MESSAGE }, () => any(words)).join(
        " ",
      ),
    }));
  const fresh = (length: number): Messages => {
    const { memory = "", prompt = "" } = any(shipped) ?? {};
    return [
      { role: "system", content: `${memory}\n${prompt}` },
      ...messagesOf(length),
    ];
  };
  let growing = fresh(LONG_HISTORY);
  return {
    Short: () => fresh(4),
    Growing() {
      growing =
        growing.length < LONG_HISTORY + 2 * TURNS
          ? [...growing, ...messagesOf(2)]
          : fresh(LONG_HISTORY);
      return growing;
    },
    "Long, never seen": () => fresh(LONG_HISTORY),
  };
}

/** Times chats through the gateway, each followed by the same request straight to the engine. */
async function measure(
  rig: Rig,
  next: () => object,
  count: number,
): Promise<{ direct: number[]; added: number[] }> {
  const [direct, added]: [number[], number[]] = [[], []];
  while (added.length < count) {
    const through = await chat(rig, next());
    const { ms } = await rig.direct();
    direct.push(ms);
    added.push(through - ms);
  }
  return { direct, added };
}

export async function benchmarkGateway(
  { scratch, rounds }: { scratch: string; rounds: number },
  { progress, signal }: Supervision,
): Promise<string> {
  const requests = rounds * REQUESTS_PER_ROUND;
  const rows = [
    [
      "Conversation",
      "Formatter",
      "Direct",
      "Added",
      "Added, p95",
      "Added to the first token",
    ],
  ];
  const rig = await startRig(scratch, signal);
  try {
    const models = Object.keys(FORMATTERS);
    await rig.publish(
      await Promise.all(models.map((id) => rig.route(id, rig.tokenizer))),
    );
    const conversations = Object.entries(await workloads());
    for (const model of models) {
      for (const [name, next] of conversations) {
        const figures = await progress.during(
          { label: `${name}, ${model}` },
          async () => {
            const body = (stream: boolean): object => ({
              model,
              messages: next(),
              stream,
            });
            let warmed = 0;
            await measure(rig, () => body((warmed += 1) % 2 === 0), WARM_UP);
            const { direct, added } = await measure(
              rig,
              () => body(false),
              requests,
            );
            const streamed = await measure(rig, () => body(true), requests);
            return [
              median(direct),
              median(added),
              percentilesOf(added)["95"] ?? Number.NaN,
              median(streamed.added),
            ];
          },
        );
        rows.push([name, model, ...figures.map((ms) => ms.toFixed(2))]);
      }
    }
  } finally {
    await rig.stop();
  }
  return document([
    `Milliseconds, as medians of ${requests} requests:`,
    table(rows, "right"),
  ]);
}
