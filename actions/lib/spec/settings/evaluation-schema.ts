// The `evaluation` section of a submission.

import type * as z from "zod";
import * as field from "#base/documents/fields.ts";

const limitsSchema = field.mapping({
  max_kl: field.positiveNumber
    .optional()
    .describe("The highest mean KL divergence from the reference, in nats."),
  max_perplexity_ratio: field.positiveNumber
    .optional()
    .describe("The highest perplexity, as a multiple of the reference's."),
});

export const evaluationSchema = field.mapping({
  texts: field
    .path()
    .optional()
    .describe(
      "Your own texts or chats, as JSON Lines. Default: a shipped set.",
    ),
  limits: limitsSchema
    .prefault({})
    .describe("What makes paddock evaluate fail."),
});

export type EvaluationLimits = z.infer<typeof limitsSchema>;
