import { sumBy } from "es-toolkit";
import { isWithin } from "#spec/settings/limits.ts";
import {
  LIMIT_NAMES,
  type LimitName,
  type Limits,
} from "#spec/settings/stress-schema.ts";
import type { GateLine, Health, Round, StressResult, Sweep } from "./result.ts";
import { countFaults } from "./sweep.ts";

export interface Measured {
  /** The last sequential round. */
  round: Round;
  sweep: Sweep | undefined;
  health: Pick<Health, "broken" | "replies">;
  /** False if the server stopped answering after it was overloaded. */
  hasRecovered: boolean;
}

/** Under load, timeouts and overload statuses mean saturation, and do not count toward the error rate. */
export function applyGate(
  { round, sweep, health, hasRecovered }: Measured,
  limits: Limits,
): GateLine[] {
  const loaded =
    sweep?.levels.slice(sweep.mode === "concurrency" ? 1 : 0) ?? [];
  const loadedRequests = sumBy(loaded, ({ requests }) => requests);
  const withinLimit = sweep?.levels.filter((level) => level.met_limit);
  const values: Record<LimitName, number> = {
    max_error_rate: Math.max(
      round.failed / round.requests,
      hasRecovered ? 0 : 1,
      sumBy(loaded, countFaults) / Math.max(1, loadedRequests),
    ),
    max_broken_share: health.broken / Math.max(1, health.replies),
    max_p90_s: round.percentiles[90] ?? 0,
    min_requests_per_s: withinLimit
      ? Math.max(0, ...withinLimit.map((level) => level.requests_per_s))
      : (1 - round.failed / round.requests) / round.mean_s,
  };
  return LIMIT_NAMES.flatMap((name) => {
    const [limit, value] = [limits[name], values[name]];
    return limit === undefined
      ? []
      : { name, limit, value, passed: isWithin(name, value, limit) };
  });
}

/** Whether a stored result is within these limits. Without a sweep, it is not held to a throughput. */
export function meetsLimits(
  result: StressResult | undefined,
  limits: Limits,
): boolean {
  const { rounds, sweep, health = { broken: 0, replies: 0 } } = result ?? {};
  const round = rounds?.at(-1);
  return (
    round !== undefined &&
    applyGate({ round, sweep, health, hasRecovered: true }, limits).every(
      ({ name, passed }) => passed || (name === "min_requests_per_s" && !sweep),
    )
  );
}
