// Scores texts on a running server and on its reference. Nothing is stored.

import type { Supervision } from "#base/progress.ts";
import type { Vocabulary } from "#model/prompt/tokenizer.ts";
import type { EvaluationLimits } from "#spec/settings/evaluation-schema.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import { damageOf, sharesTokenizer } from "./damage.ts";
import { scoreTexts } from "./logprobs.ts";
import type { Evaluation } from "./result.ts";
import { tokenIdsOf } from "./sets.ts";
import { type Findings, conclude } from "./verdict.ts";

interface Target {
  endpoint: Endpoint;
  reference: Endpoint | undefined;
  tokenizer: Vocabulary;
  texts: readonly string[];
  limits: EvaluationLimits;
}

export async function evaluateServer(
  { endpoint, reference, tokenizer, texts, limits }: Target,
  supervision: Supervision,
): Promise<Evaluation> {
  const ids = tokenIdsOf(texts, tokenizer);
  const own = await scoreTexts(endpoint, ids, supervision);
  const theirs = reference && (await scoreTexts(reference, ids, supervision));
  const damage: Findings["damage"] =
    theirs && sharesTokenizer(theirs, own)
      ? {
          value: damageOf(
            { id: "the reference", texts: theirs },
            own,
            ids,
            tokenizer,
          ),
        }
      : {
          skipped:
            theirs &&
            "The reference has another tokenizer, so its figures cannot be compared.",
        };
  return conclude(
    { logprobs: { value: own }, damage, replies: {}, comparison: {} },
    limits,
  );
}
