// Plays vLLM's /v1/completions with known service times.

import type { IncomingMessage, ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export interface Simulation {
  /** Requests that are served at once. The others queue. */
  slots?: number;
  firstTokenMs?: number;
  perTokenMs?: number;
  /** The pieces of a candidate, each one token. */
  tokens?: (candidate: number, request: number) => string[];
  /** Holds up a request that has its slot. */
  delayMs?: (request: number) => number;
}

const PROMPT_TOKENS = 100;

export function simulateEngine({
  slots = Infinity,
  firstTokenMs = 0,
  perTokenMs = 0,
  tokens = () => [" Well", " met", ",", " friend", "."],
  delayMs = () => 0,
}: Simulation) {
  const queue: (() => void)[] = [];
  let [busy, requests] = [0, 0];

  async function stream(n: number, index: number, response: ServerResponse) {
    const send = (value: object) =>
      response.write(
        `data: ${JSON.stringify({ id: `cmpl-${index}`, ...value })}\n\n`,
      );
    const replies = Array.from({ length: n }, (_, one) => tokens(one, index));
    const start = performance.now() + delayMs(index) + firstTokenMs;
    response.writeHead(200, { "content-type": "text/event-stream" });
    const longest = Math.max(...replies.map(({ length }) => length));
    for (let step = 0; step < longest; step += 1) {
      const wait = start + step * perTokenMs - performance.now();
      await (wait > 0 && sleep(Math.ceil(wait)));
      for (const [candidate, pieces] of replies.entries()) {
        if (step < pieces.length) {
          const finish_reason = step === pieces.length - 1 ? "length" : null;
          send({
            choices: [{ index: candidate, text: pieces[step], finish_reason }],
          });
        }
      }
    }
    const completion_tokens = replies.flat().length;
    send({
      choices: [],
      usage: {
        prompt_tokens: PROMPT_TOKENS,
        completion_tokens,
        total_tokens: PROMPT_TOKENS + completion_tokens,
      },
    });
    response.end("data: [DONE]\n\n");
  }

  return async (request: IncomingMessage, response: ServerResponse) => {
    if (request.method === "GET") {
      response.writeHead(200, { "content-type": "application/json" });
      response.end(JSON.stringify({ data: [{ id: "simulated" }] }));
      return;
    }
    const body = await json(request).catch(() => undefined);
    const n =
      typeof body === "object" && body !== null && "n" in body
        ? Number(body.n)
        : 1;
    const index = requests++;
    if (busy < slots) {
      busy += 1;
    } else {
      await new Promise<void>((resolve) => queue.push(resolve));
    }
    await stream(n, index, response);
    const next = queue.shift();
    busy -= next ? 0 : 1;
    next?.();
  };
}
