// What an evaluation found, as records and `--json` hold it.

import * as z from "zod";
import { EVALUATION_LIMITS } from "#spec/settings/evaluation-schema.ts";
import { casesResultSchema } from "../cases/result.ts";

const damageSchema = z.object({
  /** A version's id, `source`, `base`, `running`, or words for a server. */
  id: z.string(),
  /** The reference's. */
  perplexity: z.number(),
  perplexity_ratio: z.number(),
  /** Of the ratio's logarithm. This and the other standard error are absent for a single text. */
  perplexity_standard_error: z.number().optional(),
  /** The mean of KL(reference ‖ model) over the positions, in nats. */
  kl: z.number(),
  kl_standard_error: z.number().optional(),
  top1_agreement: z.number(),
  /** The passages that diverge most, at most one from each text. */
  passages: z.array(z.object({ text: z.string(), kl: z.number() })),
});

const comparisonSchema = z.object({
  against: z.string(),
  /** A tie is half a win. */
  win_rate: z.number(),
  ci95: z.tuple([z.number(), z.number()]),
  /** The pairs of replies that count: those whose verdicts could be read. */
  pairs: z.int(),
  judge: z.string(),
  /** Absent if one side's replies are nearly always the longer. */
  equal_length_win_rate: z.number().optional(),
  unreadable_share: z.number(),
  examples: z.array(
    z.object({
      prompt: z.string(),
      reply: z.string(),
      other_reply: z.string(),
      score: z.number(),
    }),
  ),
});

export const evaluationResultSchema = z.object({
  passed: z.boolean(),
  /** By the cases, or else by the judge. An evaluation of format 1 may have one by perplexity, which no report shows. */
  verdict: z.enum(["better", "unclear", "worse"]).optional(),
  /** The name of the weights, and digests of what they were measured on. A digest is absent if that was not measured. */
  measured: z
    .object({
      weights: z.string(),
      setup: z.string().optional(),
      cases: z.string().optional(),
      texts: z.string().optional(),
      tokens: z.string().optional(),
      conversations: z.string().optional(),
    })
    .optional(),
  cases: casesResultSchema.optional(),
  texts: z.int().optional(),
  /** Some of the texts are chats, of which only the assistant's tokens count. */
  chats: z.boolean().optional(),
  /** Those that were predicted: all but each text's first. */
  tokens: z.int().optional(),
  perplexity: z.number().optional(),
  reference: damageSchema.optional(),
  comparison: comparisonSchema.optional(),
  /** A limit without a `value` passes if there was nothing to compare with, and fails if its figure was not measured. */
  gate: z.array(
    z.object({
      /** The value of `not_worse` is the paired test's p, and that of `required` how many such cases fail. */
      name: z.enum([...EVALUATION_LIMITS, "not_worse", "required"]),
      /** The other model, for `not_worse` and for the operator's limits against the predecessor. */
      against: z.string().optional(),
      limit: z.number(),
      value: z.number().optional(),
      passed: z.boolean(),
    }),
  ),
  /** Why figures that should be there are not. */
  unmeasured: z.array(z.string()),
  notes: z.array(z.string()),
});

export type Damage = z.infer<typeof damageSchema>;
export type Comparison = z.infer<typeof comparisonSchema>;
export type Evaluation = z.infer<typeof evaluationResultSchema>;
