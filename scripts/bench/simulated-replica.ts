// A simulated vLLM with continuous batching and a prefix cache. Its times are roughly an 8B model's on an H100.

import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { crc32 } from "node:zlib";
import { range, sumBy } from "es-toolkit";
import { fieldOf } from "#base/documents/parse-json.ts";
import { type Server, listen } from "./stand-ins.ts";

export const CHARACTERS_PER_TOKEN = 4;
const VOCABULARY = 128_021;
const BLOCK_TOKENS = 32;
const CACHE_TOKENS = 160_000;
const MAX_SEQUENCES = 32;
const MS = { step: 8, sequence: 0.1, promptToken: 0.033 };

interface Sequence {
  prompt: string;
  left: number;
  end: () => void;
}

function tokensOf(body: unknown): number[] {
  const bytes = Buffer.from(JSON.stringify(fieldOf(body, "messages")));
  return range(
    0,
    bytes.length - CHARACTERS_PER_TOKEN,
    CHARACTERS_PER_TOKEN,
  ).map((at) => bytes.readUInt32LE(at) % VOCABULARY);
}

export class SimulatedReplica {
  readonly tokens = { asked: 0, cached: 0 };
  /** The hash of each block with all before it, in the order of their last use. */
  readonly #cache = new Set<number>();
  readonly #waiting: Sequence[] = [];
  #running: Sequence[] = [];
  #isStepping = false;

  /** Returns the tokens that have to be computed. */
  #prefill({ prompt }: Sequence): number {
    const size = BLOCK_TOKENS * CHARACTERS_PER_TOKEN;
    let hash = 0;
    const blocks = range(size, prompt.length, size).map(
      (end) => (hash = crc32(prompt.slice(end - size, end), hash)),
    );
    const missed = blocks.findIndex((block) => !this.#cache.has(block));
    const cached = BLOCK_TOKENS * (missed < 0 ? blocks.length : missed);
    // As in vLLM, a prompt's last blocks are the first to go.
    for (const block of blocks.toReversed()) {
      this.#cache.delete(block);
      this.#cache.add(block);
    }
    for (const oldest of this.#cache) {
      if (this.#cache.size * BLOCK_TOKENS <= CACHE_TOKENS) {
        break;
      }
      this.#cache.delete(oldest);
    }
    const asked = prompt.length / CHARACTERS_PER_TOKEN;
    this.tokens.asked += asked;
    this.tokens.cached += cached;
    return asked - cached;
  }

  async #step(): Promise<void> {
    this.#isStepping = true;
    for (
      let dueMs = performance.now();
      this.#running.length + this.#waiting.length > 0;
    ) {
      const admitted = this.#waiting.splice(
        0,
        MAX_SEQUENCES - this.#running.length,
      );
      this.#running.push(...admitted);
      dueMs +=
        MS.step +
        MS.sequence * this.#running.length +
        MS.promptToken * sumBy(admitted, (one) => this.#prefill(one));
      await sleep(Math.max(0, dueMs - performance.now()));
      for (const sequence of this.#running) {
        sequence.left -= 1;
        if (sequence.left === 0) {
          sequence.end();
        }
      }
      this.#running = this.#running.filter(({ left }) => left > 0);
    }
    this.#isStepping = false;
  }

  listen(host: string, port: number): Promise<Server> {
    return listen(
      (request, response) => {
        const admit = (body: unknown): void => {
          const left = Number(fieldOf(body, "max_tokens"));
          const content = "word".repeat(left);
          const end = (): unknown =>
            response.setHeader("content-type", "application/json").end(
              JSON.stringify({
                choices: [{ message: { role: "assistant", content } }],
              }),
            );
          this.#waiting.push({
            prompt: JSON.stringify(fieldOf(body, "messages")),
            left,
            end,
          });
          if (!this.#isStepping) {
            void this.#step();
          }
        };
        // vllm-router asks for a chat's tokens before it chooses a replica. Here that costs no time.
        const render = (body: unknown): unknown =>
          response
            .setHeader("content-type", "application/json")
            .end(JSON.stringify({ token_ids: tokensOf(body) }));
        if (request.method === "POST") {
          json(request).then(
            request.url?.endsWith("/render") ? render : admit,
            () => undefined,
          );
        } else {
          response.end();
        }
      },
      host,
      port,
    );
  }
}
