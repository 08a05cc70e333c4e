// Raises the load level by level until the server is saturated.

import { sumBy, uniq } from "es-toolkit";
import type { StressOptions } from "#spec/settings/stress-schema.ts";
import type { Batch } from "./generator.ts";
import type { Level, Sweep } from "./result.ts";
import { levelOf } from "./summarize.ts";

const DOUBLINGS = [1, 2, 4, 8, 16, 32, 64];
/** Each lane's measured requests, and the latencies that a level of arrivals lasts. */
const WAVES = { concurrency: 3, rate: 8 };
const MOST_REQUESTS = 4096;
/** More load must give this share of the gain that it could, or the server is saturated. */
const LEAST_GAIN = 0.1;
/** Below this share of the arrival rate, a queue is growing. */
const LEAST_KEPT_UP = 0.85;
const BUSIEST_GENERATOR = 0.8;
const LARGEST_LAG_SHARE = 0.1;

export interface SweepPlan {
  load: StressOptions["load"] & { mode: Sweep["mode"] };
  latencyLimit: number;
  /** The round of one request at a time. */
  sequential: Batch;
  costPerHour: number | undefined;
  run: (load: number, count: number) => Promise<Batch>;
}

/** Failures that too much load does not excuse. */
export function faultsIn({ errors }: Pick<Level, "errors">): number {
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
    generator_busy > BUSIEST_GENERATOR ||
    lag_s.p90 > LARGEST_LAG_SHARE * latency_s.p50
  );
}

function loadsOf(
  { mode, levels }: SweepPlan["load"],
  usualSeconds: number,
): number[] {
  const loads =
    mode === "concurrency"
      ? (levels ?? DOUBLINGS).map(Math.ceil).filter((lanes) => lanes > 1)
      : (levels ??
        [0.5, ...DOUBLINGS].map((share) =>
          Number((share / usualSeconds).toPrecision(2)),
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
      LEAST_GAIN * Math.min(1, level.load / before.load - 1);
  return isFlat || !level.met_limit ? "throughput" : undefined;
}

export async function runSweep(
  plan: SweepPlan,
): Promise<{ sweep: Sweep; batches: Batch[]; notes: string[] }> {
  const { latencyLimit, sequential, costPerHour } = plan;
  const { mode, requests } = plan.load;
  const judge = (load: number, batch: Batch): Level => {
    const level = levelOf(load, batch);
    const keepsUp =
      mode === "concurrency" || level.requests_per_s >= LEAST_KEPT_UP * load;
    return {
      ...level,
      met_limit:
        level.failed === 0 && level.latency_s.p90 <= latencyLimit && keepsUp,
    };
  };
  const alone = judge(1, sequential);
  const levels = mode === "concurrency" ? [alone] : [];
  const batches: Batch[] = [];
  const notes: string[] = [];
  let end: Sweep["ended_by"] | undefined =
    alone.latency_s.p90 > latencyLimit ? "latency" : undefined;

  for (const load of loadsOf(plan.load, alone.latency_s.p50)) {
    if (end !== undefined) {
      break;
    }
    const inFlight = mode === "concurrency" ? load : load * alone.latency_s.p50;
    const count = Math.min(
      MOST_REQUESTS,
      Math.max(requests, Math.ceil(WAVES[mode] * inFlight)),
    );
    let batch = await plan.run(load, count);
    // As with the sequential round, one stray failure gets a second chance.
    const first = judge(load, batch);
    if (faultsIn(first) > 0) {
      notes.push(
        `The load ${load} was repeated, after ${first.failed} of ${first.requests} requests had failed: ${first.errors[0]?.message}`,
      );
      batches.push(batch);
      batch = await plan.run(load, count);
    }
    const level = judge(load, batch);
    end = saturationAt(level, levels.at(-1), plan);
    levels.push(level);
    batches.push(batch);
  }

  // The level that showed no gain only made requests wait.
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
