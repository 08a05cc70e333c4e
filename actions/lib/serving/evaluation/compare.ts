// Draws a version's replies, and has a judge compare them with another version's.

import { mean, meanBy, sortBy, uniq, zip } from "es-toolkit";
import { excerpt } from "#base/documents/printable.ts";
import { PlatformError, TransientError } from "#base/errors.ts";
import { formatShare } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { retry } from "#base/retry.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Replier } from "../replies/replier.ts";
import type { PairJudge } from "./judge.ts";
import { mapRequests } from "../replies/map-requests.ts";
import type { Comparison } from "./result.ts";
import { equalLengthRate, intervalOf } from "./win-rate.ts";

const CONCURRENCY = 4;
const MAX_EXAMPLE_LENGTH = 300;

export interface Answer {
  conversation: Conversation;
  reply: string;
}

/** The replies that users would get. `timeoutSeconds` is for a request that has the server to itself. */
export function drawReplies(
  unbounded: Replier,
  conversations: readonly Conversation[],
  timeoutSeconds: number,
  supervision: Supervision,
): Promise<Answer[]> {
  const { signal } = supervision;
  const { replier, slowdown } = unbounded.bounded("judged");
  const { reward, endpoint } = replier.profile;
  const concurrency = endpoint.engine === "vllm" ? CONCURRENCY : 1;
  const options = {
    timeoutSeconds: timeoutSeconds * CONCURRENCY * slowdown,
    signal,
    extra: reward ? {} : { n: 1 },
  };
  const answer = async (conversation: Conversation): Promise<Answer> => {
    const completion = await replier.candidates(conversation, options);
    const { text, pick } = await replier.pick(conversation, completion, signal);
    // Stored replies are used for ever, so they must be as good as the version's usual ones.
    if (pick.outage !== undefined) {
      throw new TransientError("The reward model could not pick a reply.", {
        fix: pick.outage,
      });
    }
    return { conversation, reply: text };
  };
  return mapRequests(
    conversations,
    { label: "Drawing replies", concurrency },
    (conversation) => retry(() => answer(conversation), signal),
    supervision,
  );
}

/** Both sides have answered the same conversations. The win rate is that of `own`. */
export async function compareReplies(
  judge: PairJudge,
  own: readonly Answer[],
  other: { id: string; answers: readonly Answer[] },
  supervision: Supervision,
): Promise<Comparison> {
  const judged = await mapRequests(
    zip(own, other.answers),
    { label: `Comparing with ${other.id}`, concurrency: CONCURRENCY },
    async ([{ conversation, reply }, { reply: other_reply }]) => ({
      conversation,
      reply,
      other_reply,
      verdicts:
        reply === other_reply
          ? []
          : await judge.verdicts(
              conversation,
              [reply, other_reply],
              supervision.signal,
            ),
    }),
    supervision,
  );
  const all = judged.flatMap(({ verdicts }) => verdicts);
  const unreadable_share = meanBy(all, (one) => Number(one === undefined)) || 0;
  const pairs = judged.flatMap(({ verdicts, ...pair }) =>
    verdicts.every((one) => one !== undefined)
      ? {
          ...pair,
          score: verdicts.length > 0 ? mean(verdicts) : 0.5,
          longerBy: pair.reply.length - pair.other_reply.length,
        }
      : [],
  );
  if (pairs.length === 0 || unreadable_share > 0.5) {
    throw new PlatformError(
      `${formatShare(unreadable_share)} of the verdicts of the judge ${judge.name} could not be read.`,
      { fix: "Set evaluation.judge to a model that follows instructions." },
    );
  }
  const ranked = sortBy(pairs, [({ score }) => -score]);
  const examples = uniq([0, ranked.length >> 1, ranked.length - 1])
    .flatMap((place) => ranked[place] ?? [])
    .map(({ conversation: { messages }, reply, other_reply, score }) => ({
      prompt: excerpt(messages.at(-1)?.text ?? "", MAX_EXAMPLE_LENGTH),
      reply: excerpt(reply, MAX_EXAMPLE_LENGTH),
      other_reply: excerpt(other_reply, MAX_EXAMPLE_LENGTH),
      score,
    }));
  const scores = pairs.map(({ score }) => score);
  return {
    against: other.id,
    win_rate: mean(scores),
    ci95: intervalOf(scores),
    pairs: pairs.length,
    judge: judge.name,
    equal_length_win_rate: equalLengthRate(pairs),
    unreadable_share,
    examples,
  };
}
