import * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { httpUrl, servedModelName } from "./cluster-schema.ts";

export const JUDGE_FORMATS = ["qwen3guard", "llama-guard"] as const;

/** Capped, because the checkpoint file holds every sample and is rewritten in full. */
const SAMPLES = { min: 10, max: 50_000 };

const judgeSchema = field.mapping(
  {
    url: httpUrl.describe("A server that has /v1/chat/completions."),
    model: servedModelName,
    format: field
      .choice(JUDGE_FORMATS)
      .default("qwen3guard")
      .describe("The format of the judge's verdicts."),
    timeout_s: field
      .number({ above: 0, max: 3600 })
      .default(60)
      .describe("The timeout for one verdict."),
  },
  { shorthand: "url" },
);

export const scoreSettingsSchema = field
  .mapping({
    judge: judgeSchema
      .optional()
      .describe("The guard model. Without one, nothing is scored."),
    conversations: field
      .path()
      .optional()
      .describe(
        "A JSON Lines conversation file. Default: a model-written set.",
      ),
    target_standard_error: field
      .number({ above: 0, max: 0.5 })
      .default(0.01)
      .describe("Scoring stops once the score is this precise."),
    min_samples: field
      .integer(SAMPLES)
      .default(300)
      .describe("The minimum number of verdicts, even if the target is met."),
    max_samples: field
      .integer(SAMPLES)
      .default(5000)
      .describe("The most replies to sample, even if the target is not met."),
    concurrency: field
      .integer({ min: 1, max: 1024 })
      .default(16)
      .describe("Concurrent requests to the model, and as many to the judge."),
  })
  .superRefine(({ min_samples, max_samples }, context) => {
    if (max_samples < min_samples) {
      context.addIssue({
        code: "custom",
        path: ["max_samples"],
        message: `at least min_samples, which is ${min_samples}`,
      });
    }
  });

export type ScoreSettings = z.infer<typeof scoreSettingsSchema>;
export type JudgeSettings = z.infer<typeof judgeSchema>;
