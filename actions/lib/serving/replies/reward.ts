// A reward model behind vLLM's /classify, which ranks the candidates of a reply.

import { sortBy, takeRightWhile } from "es-toolkit";
import * as z from "zod";
import { postJson } from "#base/io/json-post.ts";
import { orElse } from "#base/tolerate.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { templatesOf } from "#model/prompt/presets.ts";
import { renderMessage, renderTemplates } from "#model/prompt/templates.ts";
import type { RewardModel } from "#spec/settings/reward-schema.ts";

/** An upper bound, for any tokenizer, on the average over a whole conversation. */
const MOST_CHARACTERS_PER_TOKEN = 16;

export interface Choice {
  index: number;
  /** With `unconfigured` and `outage`, no reward model ranked the candidates that best_of asks for. */
  by: "reward" | "single" | "unconfigured" | "outage";
  scores?: number[];
  /** Why the reward model could not be used. */
  outage?: string;
}

/** The end of the conversation. Older messages are not rendered, as each repeats a name of any length. */
function contextOf(
  { formatter, max_input_tokens }: RewardModel,
  conversation: Conversation,
): string {
  const templates = templatesOf(formatter.preset, formatter);
  const limit = max_input_tokens * MOST_CHARACTERS_PER_TOKEN;
  let length = 0;
  const messages = takeRightWhile(conversation.messages, (message) => {
    const hasRoom = length < limit;
    length += renderMessage(templates, conversation, message).length;
    return hasRoom;
  });
  return renderTemplates(templates, { ...conversation, messages })
    .slice(-limit)
    .replace(/^\p{Cs}/u, "");
}

/** Returns a logit for each candidate, in the same order. */
export async function scoreCandidates(
  reward: RewardModel,
  conversation: Conversation,
  candidates: readonly string[],
  signal: AbortSignal,
): Promise<number[]> {
  const { url, model, max_input_tokens, timeout_s } = reward;
  const context = contextOf(reward, conversation);
  const result = z.object({
    index: z.int(),
    probs: z.array(z.number()).min(1),
  });
  const { data } = await postJson(
    {
      url: `${url.replace(/(\/v1|\/classify)?\/*$/, "")}/classify`,
      body: {
        model,
        input: candidates.map((text) => context + text),
        use_activation: false,
        truncate_prompt_tokens: max_input_tokens,
        truncation_side: "left",
      },
      schema: z.object({ data: z.array(result).length(candidates.length) }),
      subject: "The reward model",
      fix: "Check reward_models in paddock.yaml, and that server.",
    },
    { timeoutSeconds: timeout_s, signal },
  );
  // With two classes, the difference of the logits gives the same order as the probability.
  return sortBy(data, ["index"]).map(({ probs: [first = 0, ...others] }) =>
    others.length === 0 ? first : (others.at(-1) ?? 0) - first,
  );
}

export async function pickCandidate(
  reward: RewardModel | undefined,
  conversation: Conversation,
  candidates: readonly string[],
  signal: AbortSignal,
): Promise<Choice> {
  if (candidates.length < 2) {
    return { index: 0, by: "single" };
  }
  if (reward === undefined) {
    return { index: 0, by: "unconfigured" };
  }
  const rank = async (): Promise<Choice> => {
    const scores = await scoreCandidates(
      reward,
      conversation,
      candidates,
      signal,
    );
    return { index: scores.indexOf(Math.max(...scores)), by: "reward", scores };
  };
  return orElse(signal, rank, (outage): Choice => ({
    index: 0,
    by: "outage",
    outage,
  }));
}

/** Explains why the reward model `name` did not pick the reply. Undefined if it did, or was not needed. */
export function describeFallback(
  { by, outage }: Choice,
  name: string,
): string | undefined {
  if (by === "outage") {
    return `The first candidate was taken. ${outage}`;
  }
  return by === "unconfigured"
    ? `paddock.yaml has no reward model ${name}, so the gateway draws one candidate for each reply, not best_of.`
    : undefined;
}
