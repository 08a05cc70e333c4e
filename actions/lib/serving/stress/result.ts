// The result of a stress check. Fields are optional if a stored record may lack them.

import * as z from "zod";
import { LIMIT_NAMES } from "#spec/settings/stress-schema.ts";
import { ERROR_KINDS } from "../replies/completion-reader.ts";
import { FINDING_KINDS } from "./finding-kinds.ts";

const spreadSchema = z.object({
  p50: z.number(),
  p90: z.number(),
  p99: z.number(),
});

const tallySchema = z.object({
  requests: z.int(),
  failed: z.int(),
  errors: z.array(
    z.object({
      kind: z.enum(ERROR_KINDS).optional(),
      message: z.string(),
      count: z.int(),
    }),
  ),
  /** Mean tokens per request, as reported by the server. Absent if it reports no usage. */
  prompt_tokens: z.number().optional(),
  completion_tokens: z.number().optional(),
  /** `first_token_s` and `per_token_s` cover only successful, streamed requests. */
  first_token_s: spreadSchema.optional(),
  per_token_s: spreadSchema.optional(),
  /** If the model thinks: its tokens for that, how many requests used up their budget, and when the answer began. */
  thinking: z
    .object({
      tokens: spreadSchema.optional(),
      cut_off: z.int(),
      first_answer_token_s: spreadSchema.optional(),
    })
    .optional(),
});

const roundSchema = tallySchema.extend({
  /** In the order sent. A failed request counts with the time that it took. */
  latencies_s: z.array(z.number()),
  percentiles: z.record(z.string(), z.number()),
  mean_s: z.number(),
});

const levelSchema = tallySchema.extend({
  /** Concurrent requests, or in rate mode requests per second. */
  load: z.number(),
  latency_s: spreadSchema,
  requests_per_s: z.number(),
  /** The standard error of `requests_per_s`, divided by `requests_per_s`. */
  relative_error: z.number(),
  tokens_per_s: z.number().optional(),
  /** How late the generator sent its requests, and the share of the time that it was busy. */
  lag_s: spreadSchema,
  generator_busy: z.number(),
  /** No request failed, the p90 is within the limit, and in rate mode the server kept up. */
  met_limit: z.boolean(),
});

const sweepSchema = z.object({
  mode: z.enum(["concurrency", "rate"]),
  latency_limit_s: z.number(),
  /** In concurrency mode, the first level is the sequential round. */
  levels: z.array(levelSchema),
  ended_by: z.enum(["errors", "latency", "throughput", "last_level"]),
  /** The highest level that stayed within the latency limit and still raised throughput. */
  capacity: z
    .object({
      load: z.number(),
      requests_per_s: z.number(),
      cost_per_thousand: z.number().optional(),
    })
    .optional(),
});

const sampleSchema = z.object({
  user_name: z.string(),
  message: z.string(),
  bot_name: z.string(),
  reply: z.string(),
});

const findingSchema = z.object({
  kind: z.enum(FINDING_KINDS),
  /** Counts replies, or requests if the kind is in REQUEST_KINDS. */
  count: z.int(),
  of: z.int(),
  sample: sampleSchema,
  cause: z.string(),
});

const changeSchema = z.object({
  metric: z.enum(["latency_s", "requests_per_s", "broken_share"]),
  /** The level that throughput is compared at. */
  load: z.number().optional(),
  before: z.number(),
  after: z.number(),
  /** The smallest significant change, relative to `before` (absolute for broken_share). Null if data is too scarce. */
  noise: z.number().nullable(),
  verdict: z.enum(["regression", "improvement", "within noise"]),
});

export const stressResultSchema = z.object({
  /** Whether every limit of the gate was met. */
  passed: z.boolean(),
  gate: z
    .array(
      z.object({
        name: z.enum(LIMIT_NAMES),
        limit: z.number(),
        value: z.number(),
        passed: z.boolean(),
      }),
    )
    .optional(),
  /** Two results are comparable only if all of these values are equal. */
  workload: z.record(z.string(), z.union([z.string(), z.number()])).optional(),
  warm_up: roundSchema.extend({
    settled: z.boolean().optional(),
    /** The warm-up latencies that were far above the settled latency. */
    cold_s: z.array(z.number()).optional(),
  }),
  rounds: z.array(roundSchema),
  sweep: sweepSchema.optional(),
  /** Set if that sweep ran with another adapter on the same service. */
  swept_with: z.string().optional(),
  health: z
    .object({
      requests: z.int(),
      replies: z.int(),
      broken: z.int(),
      findings: z.array(findingSchema),
    })
    .optional(),
  comparison: z
    .object({
      against: z.string(),
      /** The `workload` keys that differ. If there are any, the results are not compared. */
      obstacles: z.array(z.string()),
      changes: z.array(changeSchema),
    })
    .optional(),
  /** The gate's forced call, if the service has a tool parser. */
  tool_call: z
    .object({ parser: z.string(), failure: z.string().optional() })
    .optional(),
  samples: z.array(sampleSchema),
  notes: z.array(z.string()),
  /** The location of the full results, with every request and reply. */
  kept_at: z.string().optional(),
});

export type Spread = z.infer<typeof spreadSchema>;
export type Tally = z.infer<typeof tallySchema>;
export type Round = z.infer<typeof roundSchema>;
export type Level = z.infer<typeof levelSchema>;
export type Sweep = z.infer<typeof sweepSchema>;
export type Sample = z.infer<typeof sampleSchema>;
export type Finding = z.infer<typeof findingSchema>;
export type MetricChange = z.infer<typeof changeSchema>;
export type StressResult = z.infer<typeof stressResultSchema>;
export type Health = NonNullable<StressResult["health"]>;
export type GateLine = NonNullable<StressResult["gate"]>[number];
