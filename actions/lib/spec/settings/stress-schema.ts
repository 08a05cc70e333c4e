// The `stress` section of a submission, and the limits that the operator's policy shares with it.

import * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { stricterLimits } from "./limits.ts";

export const limitsSchema = field.mapping({
  max_error_rate: field.fraction
    .optional()
    .describe("The share of requests that may fail. Default: 0."),
  max_broken_share: field.fraction
    .optional()
    .describe(
      "The share of replies that may be empty, garbled, looping or leak tokens. Default: 0.2.",
    ),
  max_p90_s: field.positiveNumber
    .optional()
    .describe(
      "The maximum p90 latency of sequential requests. It is also the latency limit under load, which is otherwise half the timeout.",
    ),
  min_requests_per_s: field.positiveNumber
    .optional()
    .describe("The throughput that must be reached within the latency limit."),
});

const loadSchema = field.mapping(
  {
    mode: field
      .choice(["concurrency", "rate", "none"])
      .default("concurrency")
      .describe(
        "What levels measure: concurrent requests, or Poisson arrivals per second. none skips the sweep.",
      ),
    levels: field
      .list(
        z
          .array(
            field.number({ above: 0, max: 1024 }),
            "a list of at most 12 numbers, such as [1, 2.5, 8]",
          )
          .min(1)
          .max(12),
      )
      .optional()
      .describe("The loads to test. Default: doubling, up to 64 concurrent."),
    requests: field
      .integer({ min: 4, max: 4096 })
      .default(32)
      .describe("The minimum number of requests measured at each level."),
  },
  { shorthand: "mode" },
);

export const stressSchema = field.mapping({
  requests: field
    .integer({ min: 1, max: 10_000 })
    .default(30)
    .describe("Requests in the sequential round."),
  timeout_s: field
    .number({ above: 0, max: 3600 })
    .default(20)
    .describe("A request that takes longer than this counts as failed."),
  conversations: field
    .path()
    .optional()
    .describe("Your own conversations, as JSON Lines."),
  load: loadSchema
    .prefault({})
    .describe("The load sweep, which runs second: a mode, or a mapping."),
  limits: limitsSchema
    .prefault({})
    .describe("The gate's limits. None may be looser than the operator's."),
});

export type StressOptions = z.infer<typeof stressSchema>;
export type Limits = z.infer<typeof limitsSchema>;

export const LIMIT_NAMES = [
  "max_error_rate",
  "max_broken_share",
  "max_p90_s",
  "min_requests_per_s",
] as const satisfies readonly (keyof Limits)[];
export type LimitName = (typeof LIMIT_NAMES)[number];

/** The stricter of the submission's and the policy's limits, or the default if neither sets one. */
export function effectiveLimits(own: Limits, policy: Limits): Limits {
  const {
    max_error_rate = 0,
    max_broken_share = 0.2,
    ...others
  } = stricterLimits(LIMIT_NAMES, own, policy);
  return { max_error_rate, max_broken_share, ...others };
}
