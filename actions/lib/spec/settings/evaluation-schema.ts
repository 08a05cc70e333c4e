// The `evaluation` sections of a submission and of paddock.yaml.

import * as z from "zod";
import { mapValues } from "es-toolkit";
import { isMapping } from "#base/documents/parse-yaml.ts";
import * as field from "#base/documents/fields.ts";
import { httpUrl, servedModelName } from "./cluster-schema.ts";
import { stricterLimits } from "./limits.ts";

const MOST_SAMPLES = 256;

export const evaluationLimitsSchema = field.mapping({
  max_kl: field.positiveNumber
    .optional()
    .describe("The highest mean KL divergence from the reference, in nats."),
  max_perplexity_ratio: field.positiveNumber
    .optional()
    .describe("The highest perplexity, as a multiple of the reference's."),
  min_win_rate: field.fraction
    .optional()
    .describe("The lowest win rate in the judged comparison."),
  min_pass_rate: field.fraction
    .optional()
    .describe("The lowest share of the cases that must pass."),
  may_regress: field
    .boolean()
    .optional()
    .describe(
      "Whether a version may pass significantly fewer cases than its reference and its predecessor. Default: false.",
    ),
});

export type EvaluationLimits = z.infer<typeof evaluationLimitsSchema>;

export const EVALUATION_LIMITS = [
  "max_kl",
  "max_perplexity_ratio",
  "min_win_rate",
  "min_pass_rate",
] as const satisfies readonly (keyof EvaluationLimits)[];

export const evaluationSchema = field.mapping(
  {
    mode: field
      .choice(["measure", "none"])
      .default("measure")
      .describe("none skips the stage."),
    cases: field
      .path()
      .optional()
      .describe(
        "Up to 10,000 test cases of your own task, as JSON Lines or CSV. They decide the verdict.",
      ),
    texts: field
      .path()
      .optional()
      .describe(
        "Texts or chats for perplexity and divergence, as JSON Lines. Default: a shipped set.",
      ),
    conversations: field
      .path()
      .optional()
      .describe(
        "Conversations for the judged comparison, as JSON Lines. Default: a shipped set.",
      ),
    samples: field
      .integer({ min: 1, max: MOST_SAMPLES })
      .default(MOST_SAMPLES)
      .describe("The most texts, and the most conversations, that are used."),
    against: z
      .string(
        "predecessor, source, base or a version's id, such as org-model_v1",
      )
      .trim()
      .toLowerCase()
      .regex(/^(predecessor|source|base|[a-z0-9_-]+_v[1-9]\d*)$/)
      .default("predecessor")
      .describe(
        "The reference: predecessor, source (the same model unquantized), base (an adapter's) or a version's id.",
      ),
    limits: evaluationLimitsSchema
      .prefault({})
      .describe("The gate's limits. None may be looser than the operator's."),
  },
  { shorthand: "mode" },
);

export type EvaluationOptions = z.infer<typeof evaluationSchema>;

const DEFAULTS = evaluationSchema.parse({});

/** A submission holds no defaults for this section, so that the records of Paddock 0.1.0 still match their files. */
export function evaluationOptionsOf({
  evaluation = DEFAULTS,
}: {
  evaluation?: EvaluationOptions;
}): EvaluationOptions {
  return evaluation;
}

export function evaluationLimitsOf(
  submission: { evaluation?: EvaluationOptions },
  policy: { evaluation: { limits: EvaluationLimits } },
): EvaluationLimits {
  const { limits } = evaluationOptionsOf(submission);
  const floor = policy.evaluation.limits;
  return {
    ...stricterLimits(EVALUATION_LIMITS, limits, floor),
    may_regress:
      floor.may_regress !== false && (limits.may_regress ?? floor.may_regress),
  };
}

/** YAML's scalars arrive as text, and a request needs its numbers and booleans as such. */
function typed(value: unknown): unknown {
  if (Array.isArray(value)) {
    return value.map(typed);
  }
  if (isMapping(value)) {
    return mapValues(value, typed);
  }
  return /^(true|false)$/i.test(String(value))
    ? field.toBoolean(value)
    : field.toNumber(value);
}

const judgeSchema = field
  .mapping(
    {
      url: httpUrl
        .optional()
        .describe("A server that has /v1/chat/completions."),
      model: servedModelName,
      timeout_s: field
        .number({ above: 0, max: 3600 })
        .default(120)
        .describe("The timeout for one verdict."),
      params: z
        .record(
          z.string(),
          z.unknown().transform(typed),
          "a mapping of a request's fields",
        )
        .optional()
        .describe(
          "Fields that are laid over each request to a chat judge, such as temperature. null removes a field.",
        ),
      reward_model: field
        .text(/^[\w.-]+$/, "a name in reward_models")
        .optional()
        .describe(
          "One of reward_models, which judges instead of a chat model.",
        ),
    },
    { shorthand: "url" },
  )
  .refine(
    ({ url, reward_model }) => (url === undefined) !== !reward_model,
    "a mapping with either url or reward_model",
  );

export const evaluationSettingsSchema = field.mapping({
  judge: judgeSchema
    .optional()
    .describe(
      "The model that compares two versions' replies. Without one, replies are stored but not judged.",
    ),
});
