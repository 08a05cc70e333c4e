import { sum } from "../units.ts";
import {
  LIMIT_NAMES,
  isWithin,
  type LimitName,
  type Limits,
} from "./options.ts";
import type { GateLine, Health, Round, Sweep } from "./result.ts";
import { faultsIn } from "./sweep.ts";

export interface Measured {
  /** The last sequential round. */
  round: Round;
  sweep: Sweep | undefined;
  health: Health;
}

/** Under load a timeout marks saturation, which is no fault. Any other failure is one. */
export function applyGate(
  { round, sweep, health }: Measured,
  limits: Limits,
): GateLine[] {
  const loaded =
    sweep?.levels.slice(sweep.mode === "concurrency" ? 1 : 0) ?? [];
  const values: Record<LimitName, number> = {
    max_error_rate: Math.max(
      round.failed / round.requests,
      sum(loaded.map(faultsIn)) /
        Math.max(1, sum(loaded.map(({ requests }) => requests))),
    ),
    max_broken_share: health.broken / Math.max(1, health.replies),
    max_p90_s: round.percentiles[90] ?? 0,
    min_requests_per_s: sweep
      ? (sweep.capacity?.requests_per_s ?? 0)
      : (1 - round.failed / round.requests) / round.mean_s,
  };
  return LIMIT_NAMES.flatMap((name) => {
    const [limit, value] = [limits[name], values[name]];
    return limit === undefined
      ? []
      : { name, limit, value, passed: isWithin(name, value, limit) };
  });
}
