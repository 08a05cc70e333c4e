// Raises the load level by level until the server is saturated.

import { sumBy, uniq } from "es-toolkit";
import type { StressOptions } from "#spec/settings/stress-schema.ts";
import type { Batch } from "./generator.ts";
import type { Level, Sweep } from "./result.ts";
import { levelOf } from "./summarize.ts";

const DOUBLINGS = [1, 2, 4, 8, 16, 32, 64];
/** A level's length: measured requests per worker, or in rate mode a multiple of the median latency. */
const WAVES = { concurrency: 3, rate: 8 };
const MOST_REQUESTS = 4096;
/** The server is saturated once throughput grows by less than this share of the growth in load. */
const MIN_GAIN = 0.1;
/** If throughput is below this share of the arrival rate, a queue is growing. */
const MIN_RATE_SHARE = 0.85;
const MAX_GENERATOR_BUSY = 0.8;
const MAX_LAG_SHARE = 0.1;

export interface SweepPlan {
  load: StressOptions["load"] & { mode: Sweep["mode"] };
  latencyLimit: number;
  /** The round of one request at a time. */
  sequential: Batch;
  costPerHour: number | undefined;
  run: (load: number, count: number) => Promise<Batch>;
}

/** Counts the failures that overload does not explain. */
export function countFaults({ errors }: Pick<Level, "errors">): number {
  return sumBy(errors, ({ kind, count }) =>
    kind === "timeout" || kind === "overloaded" ? 0 : count,
  );
}

export function isGeneratorBound({
  generator_busy,
  lag_s,
  latency_s,
}: Level): boolean {
  return (
    generator_busy > MAX_GENERATOR_BUSY ||
    lag_s.p90 > MAX_LAG_SHARE * latency_s.p50
  );
}

function loadsOf(
  { mode, levels }: SweepPlan["load"],
  medianSeconds: number,
): number[] {
  const loads =
    mode === "concurrency"
      ? (levels ?? DOUBLINGS).map(Math.ceil).filter((workers) => workers > 1)
      : (levels ??
        [0.5, ...DOUBLINGS].map((share) =>
          Number((share / medianSeconds).toPrecision(2)),
        ));
  return uniq(loads).toSorted((a, b) => a - b);
}

function saturationAt(
  level: Level,
  before: Level | undefined,
  { latencyLimit }: SweepPlan,
): Sweep["ended_by"] | undefined {
  if (level.failed > 0) {
    return "errors";
  }
  if (level.latency_s.p90 > latencyLimit) {
    return "latency";
  }
  const isFlat =
    before !== undefined &&
    level.requests_per_s / before.requests_per_s - 1 <
      MIN_GAIN * Math.min(1, level.load / before.load - 1);
  return isFlat || !level.met_limit ? "throughput" : undefined;
}

export async function runSweep(
  plan: SweepPlan,
): Promise<{ sweep: Sweep; batches: Batch[]; notes: string[] }> {
  const { latencyLimit, sequential, costPerHour } = plan;
  const { mode, requests } = plan.load;
  const measureLevel = (load: number, batch: Batch): Level => {
    const level = levelOf(load, batch);
    const keepsUp =
      mode === "concurrency" || level.requests_per_s >= MIN_RATE_SHARE * load;
    return {
      ...level,
      met_limit:
        level.failed === 0 && level.latency_s.p90 <= latencyLimit && keepsUp,
    };
  };
  const single = measureLevel(1, sequential);
  const levels = mode === "concurrency" ? [single] : [];
  const batches: Batch[] = [];
  const notes: string[] = [];
  let end: Sweep["ended_by"] | undefined =
    single.latency_s.p90 > latencyLimit ? "latency" : undefined;

  for (const load of loadsOf(plan.load, single.latency_s.p50)) {
    if (end !== undefined) {
      break;
    }
    const inFlight =
      mode === "concurrency" ? load : load * single.latency_s.p50;
    const count = Math.min(
      MOST_REQUESTS,
      Math.max(requests, Math.ceil(WAVES[mode] * inFlight)),
    );
    let batch = await plan.run(load, count);
    // Like the sequential round, a level is repeated once, in case the failure was transient.
    const first = measureLevel(load, batch);
    if (countFaults(first) > 0) {
      notes.push(
        `The load ${load} was repeated, after ${first.failed} of ${first.requests} requests had failed: ${first.errors[0]?.message}`,
      );
      batches.push(batch);
      batch = await plan.run(load, count);
    }
    const level = measureLevel(load, batch);
    end = saturationAt(level, levels.at(-1), plan);
    levels.push(level);
    batches.push(batch);
  }

  // The last level added latency but no throughput, so it is not the capacity.
  const useful =
    end === "throughput" && mode === "concurrency"
      ? levels.slice(0, -1)
      : levels;
  const best = useful.findLast(({ met_limit }) => met_limit);
  const capacity = best && {
    load: best.load,
    requests_per_s: best.requests_per_s,
    cost_per_thousand:
      costPerHour === undefined
        ? undefined
        : (1000 * costPerHour) / (3600 * best.requests_per_s),
  };
  return {
    sweep: {
      mode,
      latency_limit_s: latencyLimit,
      levels,
      ended_by: end ?? "last_level",
      capacity,
    },
    batches,
    notes,
  };
}
