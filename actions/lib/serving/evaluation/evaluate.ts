// Scores texts on a model and on its reference, and applies the limits.

import type { Supervision } from "#base/progress.ts";
import type { Vocabulary } from "#model/prompt/tokenizer.ts";
import type { EvaluationLimits } from "#spec/settings/evaluation-schema.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import {
  type Damage,
  damageOf,
  perplexityOf,
  sharesTokenizer,
} from "./damage.ts";
import { scoreTexts } from "./logprobs.ts";
import { tokenIdsOf } from "./texts.ts";

/** Each limit, and the figure that may not exceed it. */
const LIMITED = [
  ["max_kl", "kl"],
  ["max_perplexity_ratio", "perplexity_ratio"],
] as const;

export interface EvaluationTarget {
  endpoint: Endpoint;
  reference: Endpoint | undefined;
  tokenizer: Vocabulary;
  texts: readonly string[];
  limits: EvaluationLimits;
}

export interface Evaluation {
  passed: boolean;
  texts: number;
  /** Those that were predicted: all but each text's first. */
  tokens: number;
  perplexity: number;
  reference: Damage | undefined;
  /** A limit without a `value` had nothing to compare with, and was skipped. */
  gate: {
    name: keyof EvaluationLimits;
    limit: number;
    value?: number;
    passed: boolean;
  }[];
  notes: string[];
}

export async function evaluateModel(
  target: EvaluationTarget,
  supervision: Supervision,
): Promise<Evaluation> {
  const { tokenizer, limits } = target;
  const ids = tokenIdsOf(target.texts, tokenizer);
  const own = await scoreTexts(target.endpoint, ids, supervision);
  const theirs =
    target.reference && (await scoreTexts(target.reference, ids, supervision));
  const reference =
    theirs && sharesTokenizer(theirs, own)
      ? damageOf(theirs, own, (text, start, end) =>
          tokenizer.decode(ids[text]?.slice(start, end) ?? []),
        )
      : undefined;
  const gate = LIMITED.flatMap(([name, figure]) => {
    const [limit, value] = [limits[name], reference?.[figure]];
    return limit === undefined
      ? []
      : { name, limit, value, passed: (value ?? limit) <= limit };
  });
  return {
    passed: gate.every(({ passed }) => passed),
    texts: ids.length,
    tokens: own.flat().length,
    perplexity: perplexityOf(own),
    reference,
    gate,
    notes:
      theirs && !reference
        ? [
            "The reference has another tokenizer, so its figures cannot be compared.",
          ]
        : [],
  };
}
