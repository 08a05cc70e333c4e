// A reward model behind vLLM's /classify, which ranks the candidates of a reply.

import { sortBy } from "es-toolkit";
import * as z from "zod";
import { postJson } from "#base/io/json-post.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { templatesOf } from "#model/prompt/presets.ts";
import { renderTemplates } from "#model/prompt/templates.ts";
import type { RewardModel } from "#spec/settings/reward-schema.ts";

/** An upper bound, for any tokenizer, on the average over a whole conversation. */
const MOST_CHARACTERS_PER_TOKEN = 16;

/** Returns a logit for each candidate, in the same order. */
export async function scoreCandidates(
  { url, model, formatter, max_input_tokens, timeout_s }: RewardModel,
  conversation: Conversation,
  candidates: readonly string[],
  signal: AbortSignal,
): Promise<number[]> {
  const templates = templatesOf(formatter.preset, formatter);
  const context = renderTemplates(templates, conversation)
    .slice(-max_input_tokens * MOST_CHARACTERS_PER_TOKEN)
    .replace(/^\p{Cs}/u, "");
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
