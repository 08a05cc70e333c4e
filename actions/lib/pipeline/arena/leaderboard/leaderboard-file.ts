// The leaderboard as JSON: in git beside the records, and in the store for the gateway.

import * as z from "zod";

export const LEADERBOARD_KEY = "arena/leaderboard.json";
export const LEADERBOARD_JSON = "records/leaderboard.json";
export const LEADERBOARD_PAGE = "LEADERBOARD.md";

const number = z.number().nullable().default(null);
const text = z.string().nullable().default(null);

/** Field names match Chaiverse's where it has the same field. Null means unknown, never 0. */
export const rowSchema = z.object({
  /** The rank within the group, among eligible models that have a rating. */
  rank: number,
  /** No battle links two groups, so their ratings cannot be compared. */
  group: number,
  submission_id: z.string(),
  display_name: z.string(),
  model_name: z.string(),
  /** The name of its file, by which apps call it. */
  name: z.string().optional(),
  developer_uid: text,
  is_internal_developer: z.boolean(),
  status: z.string(),
  timestamp: text,
  us_pacific_date: text,
  celo_rating: number,
  ci95: z.tuple([z.number(), z.number()]).nullable().default(null),
  num_battles: z.int(),
  num_wins: z.int(),
  num_ties: z.int(),
  win_ratio: number,
  ineligible_reason: text,
  family_friendly_score: number,
  family_friendly_standard_error: number,
  submission_type: z.enum(["basic", "blend"]),
  ranking_group: z.enum(["single", "blended"]),
  model_repo: text,
  model_group: text,
  language_model: text,
  model_architecture: text,
  model_num_parameters: number,
  model_size: text,
  best_of: number,
  max_input_tokens: number,
  max_output_tokens: number,
  reward_model: text,
  generation_params: z.looseObject({}).nullable().default(null),
  formatter: z.looseObject({}).nullable().default(null),
  median_latency_s: number,
  requests_per_s: number,
  cost_per_thousand: number,
  broken_share: number,
});

export const leaderboardSchema = z.object({
  format_version: z.literal(1),
  /** The id of the model whose rating is fixed. */
  anchor: text,
  min_battles: z.int(),
  /** The earlier battle counts of ids whose count has dropped. While this is set, nothing is retired. */
  former_battles: z.record(z.string(), z.int()).optional(),
  /** Sorted by group, then by rating, highest first. */
  rows: z.array(rowSchema),
});

export type Row = z.infer<typeof rowSchema>;
export type Leaderboard = z.infer<typeof leaderboardSchema>;
