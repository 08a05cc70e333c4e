// Parses a response from /v1/completions, streamed or not.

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
      logprobs: z.unknown().optional(),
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
  /** As the server sent them, if the request asked for them and is not streamed. */
  logprobs?: unknown;
}

/** Gets each piece of a candidate's text as it arrives. */
export type TextListener = (text: string, index: number) => void;

/** Times are in seconds since the request started. After an error, `candidates` holds the text received so far. */
export interface Completion {
  seconds: number;
  /** `first_token_s` and `per_token_s` are absent if the response was not streamed. */
  first_token_s?: number;
  per_token_s?: number;
  candidates: Candidate[];
  /** What came before the candidates, if the model thinks. `answer_s` is when their first token came. */
  thinking?: Candidate & { tokens?: number; answer_s?: number };
  usage?: { prompt_tokens: number; completion_tokens: number };
  error?: { kind: ErrorKind; message: string };
  /** The server's explanation, if it found the request invalid. */
  refusal?: { message: string; param?: string | null };
}

/** With n > 1, the chunks of the candidates come interleaved. */
export class CompletionReader {
  readonly #start: number;
  readonly #onText: TextListener | undefined;
  readonly #candidates = new Map<
    number,
    Candidate & { index: number; first: number; last: number }
  >();
  #firstText: number | undefined;
  #usage: Completion["usage"];
  #error: Completion["error"];
  #isStream = false;

  /** `start` is a `performance.now()` timestamp. */
  constructor(start: number, onText?: TextListener) {
    this.#start = start;
    this.#onText = onText;
  }

  /** Only the first failure is kept, as later ones follow from it. */
  fail(kind: ErrorKind, message: string): void {
    this.#error ??= { kind, message: excerpt(message, LONGEST_ERROR) };
  }

  get hasBegun(): boolean {
    return this.#candidates.size > 0;
  }

  #addChunk(json: string, now: number): boolean {
    const chunk = parseJson(json, chunkSchema);
    this.#usage = chunk?.usage ?? this.#usage;
    for (const [position, choice] of chunk?.choices.entries() ?? []) {
      const index = choice.index ?? position;
      const candidate = this.#candidates.get(index) ?? {
        index,
        text: "",
        finish_reason: undefined,
        first: now,
        last: now,
      };
      candidate.text += choice.text;
      candidate.finish_reason = choice.finish_reason ?? candidate.finish_reason;
      candidate.logprobs = choice.logprobs ?? undefined;
      candidate.last = now;
      this.#candidates.set(index, candidate);
      this.#firstText ??= choice.text === "" ? undefined : now;
      this.#onText?.(choice.text, index);
    }
    return chunk !== undefined;
  }

  readWhole(text: string): void {
    if (!this.#addChunk(text, 0) || !this.hasBegun) {
      this.fail("malformed", `not a completion: ${text}`);
    }
  }

  async readStream(
    body: AsyncIterable<Uint8Array>,
    onBytes?: () => void,
  ): Promise<void> {
    this.#isStream = true;
    const decoder = new TextDecoder();
    let now = 0;
    const parser = createParser({
      onEvent: ({ data }) => {
        if (data !== "[DONE]" && !this.#addChunk(data, now)) {
          const kind = data.includes('"error"') ? "stream_error" : "malformed";
          this.fail(kind, `inside the stream: ${data}`);
        }
      },
    });
    for await (const bytes of body) {
      now = performance.now();
      onBytes?.();
      parser.feed(decoder.decode(bytes, { stream: true }));
    }
    // Not every server sends [DONE], so a missing finish_reason is what marks a truncated stream.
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
      candidates: all.map(({ text, finish_reason, logprobs }) => ({
        text,
        finish_reason,
        logprobs,
      })),
      usage: this.#usage,
      error: this.#error,
    };
    if (this.#isStream && this.#error === undefined) {
      const gaps = (this.#usage?.completion_tokens ?? 0) - all.length;
      const decodeMs = sumBy(all, ({ first, last }) => last - first);
      completion.first_token_s =
        ((this.#firstText ?? end) - this.#start) / 1000;
      completion.per_token_s = gaps > 0 ? decodeMs / gaps / 1000 : undefined;
    }
    return completion;
  }
}
