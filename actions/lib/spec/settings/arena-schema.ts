import * as z from "zod";
import * as field from "#base/documents/fields.ts";

export const leaderboardSettingsSchema = field.mapping({
  max_output_tokens: field.positiveInteger
    .default(64)
    .describe("Submissions with another length are ineligible."),
  max_input_tokens: field.positiveInteger
    .optional()
    .describe("So are those with longer prompts."),
  max_best_of: field.positiveInteger
    .optional()
    .describe("So are those with more candidates."),
  min_final_battles: field
    .integer({ min: 0 })
    .default(5000)
    .describe("So are those that stopped with fewer battles."),
  min_battles: field.positiveInteger
    .default(1000)
    .describe("A rating is withheld below this."),
  anchor: field
    .text(/^\S+$/, "a submission id")
    .optional()
    .describe(
      "The model whose rating is fixed. Default: the oldest in the first leaderboard.",
    ),
  anchor_rating: field
    .number({ min: -100_000 })
    .default(1000)
    .describe("That rating."),
  internal_developers: field
    .list(z.array(z.string("a developer_uid"), "a list of names"))
    .default([])
    .describe("Those who are marked as internal."),
});

export const retirementSettingsSchema = field.mapping({
  keep_best: field.positiveInteger
    .default(10)
    .describe("How many of the best models stay deployed."),
  battle_budget: field.positiveInteger
    .default(10_000)
    .describe(
      "After this many battles, a model stays only while it is among those.",
    ),
  checkpoint: field.positiveInteger
    .default(2000)
    .describe("At this many, it goes if it is clearly behind them."),
  max_per_run: field
    .integer({ min: 0 })
    .default(3)
    .describe("The most that one run retires. 0 turns it off."),
  stale_hours: field.positiveNumber
    .default(24)
    .describe("Nothing is retired once the newest battle is older."),
  grace_days: field
    .number({ min: 0 })
    .default(7)
    .describe("How long a retired version is inactive before it is torn down."),
});

export type RetirementSettings = z.infer<typeof retirementSettingsSchema>;
