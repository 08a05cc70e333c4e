// Parses a response from /v1/completions or /v1/chat/completions, streamed or not.

import { sortBy, sumBy } from "es-toolkit";
import { createParser } from "eventsource-parser";
import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { excerpt } from "#base/documents/printable.ts";
import { type Refusal, refusalIn } from "./refusal.ts";
import { type Reading, ReplyText } from "./reply-text.ts";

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

const messageSchema = z.object({
  content: z.string().nullish(),
  reasoning: z.string().nullish(),
  reasoning_content: z.string().nullish(),
  tool_calls: z
    .array(
      z.object({
        index: z.int().optional(),
        function: z
          .object({
            name: z.string().nullish(),
            arguments: z.string().nullish(),
          })
          .nullish(),
      }),
    )
    .nullish(),
});

const usageSchema = z.object({
  prompt_tokens: z.int(),
  completion_tokens: z.int(),
  completion_tokens_details: z
    .object({ reasoning_tokens: z.int() })
    .nullish()
    .catch(undefined),
});

const chunkSchema = z.object({
  choices: z.array(
    z
      .object({
        index: z.int().optional(),
        text: z.string().optional(),
        delta: messageSchema.optional(),
        message: messageSchema.optional(),
        finish_reason: z.string().nullish(),
      })
      .refine(
        ({ text, delta, message }) => (text ?? delta ?? message) !== undefined,
      ),
  ),
  usage: usageSchema.nullish().catch(undefined),
  prompt_text: z.string().nullish(),
});

export interface Candidate {
  text: string;
  /** What the model thought before it. */
  reasoning?: string;
  calls?: { name: string; arguments: string }[];
  finish_reason: string | undefined;
}

/** Gets each piece of a candidate as it arrives. */
export type TextListener = (
  piece: { thought: string; answer: string },
  index: number,
) => void;

/** Times are in seconds since the request started. After an error, `candidates` holds the text received so far. */
export interface Completion {
  seconds: number;
  /** `first_token_s` and `per_token_s` are absent if the response was not streamed. */
  first_token_s?: number;
  per_token_s?: number;
  candidates: Candidate[];
  /** When the answer's first token came, if the model thought before it. */
  answer_s?: number;
  usage?: z.infer<typeof usageSchema>;
  /** As the engine rendered it, if the request asked for that. */
  prompt_text?: string;
  error?: { kind: ErrorKind; message: string };
  /** The server's explanation, if it found the request invalid. */
  refusal?: Refusal;
}

/** With n > 1, the chunks of the candidates come interleaved. */
export class CompletionReader {
  readonly #start: number;
  readonly #reading: Reading;
  readonly #onText: TextListener | undefined;
  readonly #candidates = new Map<
    number,
    Candidate & {
      index: number;
      first: number;
      last: number;
      reader: ReplyText;
    }
  >();
  #firstText: number | undefined;
  #firstAnswer: number | undefined;
  #usage: Completion["usage"];
  #promptText: string | undefined;
  #refusal: Refusal | undefined;
  #error: Completion["error"];
  #isStream = false;

  /** `start` is a `performance.now()` timestamp. */
  constructor(start: number, reading: Reading, onText?: TextListener) {
    this.#start = start;
    this.#reading = reading;
    this.#onText = onText;
  }

  /** Only the first failure is kept, as later ones follow from it. */
  fail(kind: ErrorKind, message: string): void {
    this.#error ??= { kind, message: excerpt(message, LONGEST_ERROR) };
  }

  failWithStatus(kind: ErrorKind, status: number, body: string): void {
    const place = status === 200 ? "inside the stream" : `status ${status}`;
    this.fail(kind, `${place}: ${body}`);
    this.#refusal ??= refusalIn(body, status);
  }

  get hasBegun(): boolean {
    return this.#candidates.size > 0;
  }

  #addChunk(json: string, now: number): boolean {
    const chunk = parseJson(json, chunkSchema);
    this.#usage = chunk?.usage ?? this.#usage;
    this.#promptText ??= chunk?.prompt_text ?? undefined;
    for (const [position, choice] of chunk?.choices.entries() ?? []) {
      const index = choice.index ?? position;
      const candidate = this.#candidates.get(index) ?? {
        index,
        text: "",
        finish_reason: undefined,
        first: now,
        last: now,
        reader: new ReplyText(this.#reading),
      };
      this.#candidates.set(index, candidate);
      const { content, reasoning, reasoning_content, tool_calls } =
        choice.delta ?? choice.message ?? {};
      for (const [place, piece] of tool_calls?.entries() ?? []) {
        const calls = (candidate.calls ??= []);
        const call = (calls[piece.index ?? place] ??= {
          name: "",
          arguments: "",
        });
        call.name += piece.function?.name ?? "";
        call.arguments += piece.function?.arguments ?? "";
      }
      const { reader } = candidate;
      const thought = reasoning ?? reasoning_content ?? "";
      if (thought) {
        reader.skipThinking();
      }
      const isLast = !this.#isStream || Boolean(choice.finish_reason);
      const piece = reader.push(choice.text ?? content ?? "", isLast);
      piece.thought += thought;
      candidate.text += piece.answer;
      candidate.reasoning =
        (candidate.reasoning ?? "") + piece.thought || undefined;
      candidate.finish_reason = reader.hasStopped
        ? "stop"
        : (choice.finish_reason ?? candidate.finish_reason);
      candidate.last = now;
      this.#firstText ??= (choice.text ?? content) || thought ? now : undefined;
      this.#firstAnswer ??=
        piece.answer && candidate.reasoning ? now : undefined;
      this.#onText?.(piece, index);
    }
    return chunk !== undefined;
  }

  readWhole(text: string): void {
    if (!this.#addChunk(text, 0) || !this.hasBegun) {
      this.fail("malformed", `not a completion: ${text}`);
    }
  }

  /** With `count`, it stops reading once that many candidates have met a stop word, which ends the request. */
  async readStream(
    body: AsyncIterable<Uint8Array>,
    onBytes: () => Promise<unknown> | undefined,
    count?: number,
  ): Promise<void> {
    this.#isStream = true;
    const decoder = new TextDecoder();
    let now = 0;
    const parser = createParser({
      onEvent: ({ data }) => {
        if (data !== "[DONE]" && !this.#addChunk(data, now)) {
          const kind = data.includes('"error"') ? "stream_error" : "malformed";
          this.failWithStatus(kind, 200, data);
        }
      },
    });
    for await (const bytes of body) {
      now = performance.now();
      parser.feed(decoder.decode(bytes, { stream: true }));
      const stopped =
        count &&
        [...this.#candidates.values()].filter(
          ({ reader }) => reader.hasStopped,
        );
      if (stopped && stopped.length === count) {
        break;
      }
      await onBytes();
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
      candidates: all.map(({ text, reasoning, calls, finish_reason }) => ({
        text,
        ...(calls && { calls }),
        reasoning,
        finish_reason,
      })),
      usage: this.#usage,
      prompt_text: this.#promptText,
      error: this.#error,
      refusal: this.#refusal,
    };
    if (this.#isStream && this.#error === undefined) {
      const gaps = (this.#usage?.completion_tokens ?? 0) - all.length;
      const decodeMs = sumBy(all, ({ first, last }) => last - first);
      completion.first_token_s =
        ((this.#firstText ?? end) - this.#start) / 1000;
      completion.answer_s =
        this.#firstAnswer && (this.#firstAnswer - this.#start) / 1000;
      completion.per_token_s = gaps > 0 ? decodeMs / gaps / 1000 : undefined;
    }
    return completion;
  }
}
