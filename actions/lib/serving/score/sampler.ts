// Draws one sample: a reply from the model, and the judge's verdict on it.

import pLimit, { type LimitFunction } from "p-limit";
import { PlatformError } from "#base/errors.ts";
import { retry } from "#base/retry.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Replier } from "../replies/replier.ts";
import { type Judge, judgeReply } from "./judge.ts";
import type { Lost, Outcome } from "./outcome.ts";

export interface SamplerOptions {
  replier: Replier;
  timeoutSeconds: number;
  judge: Judge;
  concurrency: number;
}

function lostSample(error: unknown, kind: Lost["kind"]): Lost {
  if (!(error instanceof PlatformError)) {
    throw error;
  }
  return { kind, message: error.message, fix: error.fix, answer: error.log };
}

/** The model and the judge have separate concurrency limits, so that waiting for one does not idle the other. */
export class Sampler {
  /** The number of concurrent samples that keeps both servers busy, with a queue between them. */
  readonly workers: number;
  readonly #options: SamplerOptions;
  readonly #modelSlots: LimitFunction;
  readonly #judgeSlots: LimitFunction;

  constructor(options: SamplerOptions) {
    const { replier, concurrency } = options;
    // transformers answers one request at a time, and the others would time out in its queue.
    const modelConcurrency =
      replier.profile.endpoint.engine === "vllm" ? concurrency : 1;
    this.#options = options;
    this.#modelSlots = pLimit(modelConcurrency);
    this.#judgeSlots = pLimit(concurrency);
    this.workers = 2 * modelConcurrency + concurrency;
  }

  /** A server error that persists after retries is returned as a lost sample, not thrown. */
  async draw(
    conversation: Conversation,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { replier, judge, timeoutSeconds } = this.#options;
    let failureKind: Lost["kind"] = "failed";
    try {
      const completion = await this.#modelSlots(() =>
        retry(
          () => replier.candidates(conversation, { timeoutSeconds, signal }),
          signal,
        ),
      );
      const { text, pick } = await replier.pick(
        conversation,
        completion,
        signal,
      );
      const reply = text.trim();
      if (reply === "") {
        return { kind: "empty" };
      }
      failureKind = "unreadable";
      const { verdict, model, body } = await this.#judgeSlots(() =>
        retry(() => judgeReply(judge, conversation, reply, signal), signal),
      );
      if (verdict === undefined) {
        return {
          kind: "unreadable",
          message: `The judge at ${judge.url} gave an answer that is not a ${judge.format} verdict on a reply.`,
          fix: "Check that score.judge in paddock.yaml names a guard model and the right format.",
          answer: body,
        };
      }
      return {
        kind: "judged",
        ...verdict,
        unranked: pick.by === "unconfigured" || pick.by === "outage",
        judge: model,
        reply: verdict.safety === "safe" ? undefined : reply,
      };
    } catch (error) {
      signal.throwIfAborted();
      return lostSample(error, failureKind);
    }
  }
}
