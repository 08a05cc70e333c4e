import * as z from "zod";
import * as field from "#base/documents/fields.ts";

export const leaderboardSettingsSchema = field.mapping({
  max_output_tokens: field.positiveInteger
    .optional()
    .describe("Submissions with a different max_output_tokens are unranked."),
  max_input_tokens: field.positiveInteger
    .optional()
    .describe("Submissions with a higher max_input_tokens are unranked."),
  max_best_of: field.positiveInteger
    .optional()
    .describe("Submissions with a higher best_of are unranked."),
  min_final_battles: field
    .integer({ min: 0 })
    .default(5000)
    .describe("Versions that stopped with fewer battles are unranked."),
  min_battles: field.positiveInteger
    .default(1000)
    .describe("A model needs this many battles before its rating is shown."),
  anchor: field
    .text(/^\S+$/, "a submission id")
    .optional()
    .describe(
      "The model whose rating is fixed. Default: the oldest in the first leaderboard.",
    ),
  anchor_rating: field
    .number({ min: -100_000 })
    .default(1000)
    .describe("The anchor model's fixed rating."),
  internal_developers: field
    .list(z.array(z.string("a developer_uid"), "a list of names"))
    .default([])
    .describe("Developers whom the leaderboard marks as internal."),
});

export const retirementSettingsSchema = field.mapping({
  keep_best: field.positiveInteger
    .default(10)
    .describe("How many of the best models stay deployed."),
  battle_budget: field.positiveInteger
    .default(10_000)
    .describe(
      "After this many battles, a model is retired unless it is among the keep_best best.",
    ),
  checkpoint: field.positiveInteger
    .default(2000)
    .describe(
      "At this many battles, a model is retired early if keep_best others are clearly ahead.",
    ),
  max_per_run: field
    .integer({ min: 0 })
    .default(3)
    .describe("The most models that one run retires. 0 retires none."),
  stale_hours: field.positiveNumber
    .default(24)
    .describe("Retirement pauses if the newest battle is older than this."),
  spare_days: field
    .number({ min: 0, max: 365 })
    .default(7)
    .describe(
      "A version that an app has called within this many days is not retired for its battles. 0 spares none.",
    ),
  grace_days: field
    .number({ min: 0 })
    .default(7)
    .describe("How long a retired version is inactive before it is torn down."),
});

export type RetirementSettings = z.infer<typeof retirementSettingsSchema>;
