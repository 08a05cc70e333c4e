// Reads the reply to /v1/completions, streamed or whole.

import { sortBy, sumBy } from "es-toolkit";
import { createParser } from "eventsource-parser";
import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { excerpt } from "#base/documents/printable.ts";

const LONGEST_ERROR = 300;

export const ERROR_KINDS = [
  "timeout",
  "overloaded",
  "connection",
  "status",
  "malformed",
  "stream_error",
  "cut",
] as const;
export type ErrorKind = (typeof ERROR_KINDS)[number];

const chunkSchema = z.object({
  choices: z.array(
    z.object({
      index: z.int().optional(),
      text: z.string(),
      finish_reason: z.string().nullish(),
    }),
  ),
  usage: z
    .object({ prompt_tokens: z.int(), completion_tokens: z.int() })
    .nullish()
    .catch(undefined),
});

export interface Candidate {
  text: string;
  finish_reason: string | undefined;
}

/** Times are in seconds from the request's start. After an error, the candidates are what had come. */
export interface Completion {
  seconds: number;
  /** Both are absent where the reply came whole. */
  first_token_s?: number;
  per_token_s?: number;
  candidates: Candidate[];
  usage?: { prompt_tokens: number; completion_tokens: number };
  error?: { kind: ErrorKind; message: string };
}

/** With n > 1, the chunks of the candidates come interleaved. */
export class CompletionReader {
  readonly #start: number;
  readonly #candidates = new Map<
    number,
    Candidate & { index: number; first: number; last: number }
  >();
  #firstText: number | undefined;
  #usage: Completion["usage"];
  #error: Completion["error"];
  #isStream = false;

  /** `start` is by `performance.now()`. */
  constructor(start: number) {
    this.#start = start;
  }

  /** The first failure is the cause. */
  fail(kind: ErrorKind, message: string): void {
    this.#error ??= { kind, message: excerpt(message, LONGEST_ERROR) };
  }

  get hasBegun(): boolean {
    return this.#candidates.size > 0;
  }

  #take(json: string, now: number): boolean {
    const chunk = parseJson(json, chunkSchema);
    this.#usage = chunk?.usage ?? this.#usage;
    for (const [position, choice] of chunk?.choices.entries() ?? []) {
      const index = choice.index ?? position;
      const own = this.#candidates.get(index) ?? {
        index,
        text: "",
        finish_reason: undefined,
        first: now,
        last: now,
      };
      own.text += choice.text;
      own.finish_reason = choice.finish_reason ?? own.finish_reason;
      own.last = now;
      this.#candidates.set(index, own);
      this.#firstText ??= choice.text === "" ? undefined : now;
    }
    return chunk !== undefined;
  }

  readWhole(text: string): void {
    if (!this.#take(text, 0) || !this.hasBegun) {
      this.fail("malformed", `not a completion: ${text}`);
    }
  }

  async readStream(body: AsyncIterable<Uint8Array>): Promise<void> {
    this.#isStream = true;
    const decoder = new TextDecoder();
    let now = 0;
    const parser = createParser({
      onEvent: ({ data }) => {
        if (data !== "[DONE]" && !this.#take(data, now)) {
          const kind = data.includes('"error"') ? "stream_error" : "malformed";
          this.fail(kind, `inside the stream: ${data}`);
        }
      },
    });
    for await (const bytes of body) {
      now = performance.now();
      parser.feed(decoder.decode(bytes, { stream: true }));
    }
    // Not every server sends [DONE], but each says why a candidate ended.
    const all = [...this.#candidates.values()];
    if (!this.hasBegun || all.some(({ finish_reason }) => !finish_reason)) {
      this.fail("cut", "the stream ended in the middle of a reply");
    }
  }

  result(): Completion {
    const end = performance.now();
    const all = sortBy([...this.#candidates.values()], ["index"]);
    const completion: Completion = {
      seconds: (end - this.#start) / 1000,
      candidates: all.map(({ text, finish_reason }) => ({
        text,
        finish_reason,
      })),
      usage: this.#usage,
      error: this.#error,
    };
    if (this.#isStream && this.#error === undefined) {
      const gaps = (this.#usage?.completion_tokens ?? 0) - all.length;
      const writingMs = sumBy(all, ({ first, last }) => last - first);
      completion.first_token_s =
        ((this.#firstText ?? end) - this.#start) / 1000;
      completion.per_token_s = gaps > 0 ? writingMs / gaps / 1000 : undefined;
    }
    return completion;
  }
}
