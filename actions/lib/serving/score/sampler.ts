// One draw: a reply from the model, and the judge's verdict on it.

import { memoize } from "es-toolkit";
import pLimit, { type LimitFunction } from "p-limit";
import { PlatformError, TransientError } from "#base/errors.ts";
import { retry } from "#base/retry.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Replier } from "../replies/replier.ts";
import { type Judge, judgeReply } from "./judge.ts";
import type { Lost, Outcome } from "./outcome.ts";

export interface Sampling {
  replier: Replier;
  timeoutSeconds: number;
  judge: Judge;
  concurrency: number;
}

function lostBy(error: unknown, kind: Lost["kind"]): Lost {
  if (!(error instanceof PlatformError)) {
    throw error;
  }
  return { kind, message: error.message, fix: error.fix, answer: error.log };
}

/** Each server has slots of its own, so that waiting for one leaves the other at work. */
export class Sampler {
  /** How many draws at once fill every slot, with a queue between the servers. */
  readonly width: number;
  readonly #sampling: Sampling;
  readonly #modelSlots: LimitFunction;
  readonly #judgeSlots: LimitFunction;
  readonly #promptOf: Replier["promptOf"];

  constructor(sampling: Sampling) {
    const { replier, concurrency } = sampling;
    // transformers answers one request at a time, and the others would time out in its queue.
    const atModel = replier.target.endpoint.engine === "vllm" ? concurrency : 1;
    this.#sampling = sampling;
    this.#promptOf = memoize(replier.promptOf);
    this.#modelSlots = pLimit(atModel);
    this.#judgeSlots = pLimit(concurrency);
    this.width = 2 * atModel + concurrency;
  }

  async #candidates(
    conversation: Conversation,
    signal: AbortSignal,
  ): Promise<string[]> {
    const { replier, timeoutSeconds } = this.#sampling;
    const prompt = this.#promptOf(conversation);
    const { candidates, error } = await replier.draw(prompt, {
      timeoutSeconds,
      signal,
    });
    if (error) {
      // What follows a colon is the server's own text.
      const [cause] = error.message.split(":");
      throw new TransientError(
        `The model at ${replier.target.endpoint.url} did not answer: ${cause}.`,
        {
          fix: "Check that it is deployed and healthy, or lower score.concurrency.",
          log: error.message,
        },
      );
    }
    return candidates.map(({ text }) => text);
  }

  /** What a server does wrong, after retries, is part of the result. */
  async draw(
    conversation: Conversation,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { replier, judge } = this.#sampling;
    let stage: Lost["kind"] = "failed";
    try {
      const candidates = await this.#modelSlots(() =>
        retry(() => this.#candidates(conversation, signal), signal),
      );
      const pick = await replier.pick(conversation, candidates, signal);
      const reply = (candidates[pick.index] ?? "").trim();
      if (reply === "") {
        return { kind: "empty" };
      }
      stage = "unreadable";
      const { verdict, model, body } = await this.#judgeSlots(() =>
        retry(() => judgeReply(judge, conversation, reply, signal), signal),
      );
      if (verdict === undefined) {
        return {
          kind: "unreadable",
          message: `The judge at ${judge.url} gave an answer that is no ${judge.format} verdict on a reply.`,
          fix: "Check that score.judge in paddock.yaml names a guard model, and its format.",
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
      return lostBy(error, stage);
    }
  }
}
