import { hash } from "node:crypto";
import { mean, sortBy, sum } from "es-toolkit";

export const PERCENTILES = [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99];

/** Interpolates linearly between ranks, as numpy does. */
export function percentilesOf(
  values: readonly number[],
): Record<string, number> {
  const sorted = values.toSorted((a, b) => a - b);
  const entries = PERCENTILES.map((percentile) => {
    const rank = (percentile / 100) * (sorted.length - 1);
    const below = sorted[Math.floor(rank)] ?? Number.NaN;
    const above = sorted[Math.ceil(rank)] ?? Number.NaN;
    return [percentile, below + (above - below) * (rank % 1)] as const;
  });
  return Object.fromEntries(entries);
}

/** The slope of the least-squares line. NaN if all points have the same x. */
export function slopeOf(points: readonly { x: number; y: number }[]): number {
  const middle = mean(points.map(({ x }) => x));
  return (
    sum(points.map(({ x, y }) => (x - middle) * y)) /
    sum(points.map(({ x }) => (x - middle) ** 2))
  );
}

/** The standard error of the mean. Needs at least two values. */
export function standardError(values: readonly number[]): number {
  const middle = mean(values);
  const squares = sum(values.map((value) => (value - middle) ** 2));
  return Math.sqrt(squares / (values.length - 1) / values.length);
}

const T_QUANTILES = [63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355];
const NORMAL_QUANTILE = 2.576;

/** Half the width of Student's 99% interval, in standard errors. Beyond the table, an approximation within 0.5%. */
export function tQuantile(degrees: number): number {
  return (
    T_QUANTILES[degrees - 1] ??
    NORMAL_QUANTILE + 4.917 / degrees + 10.2 / degrees ** 2
  );
}

function hashOf(text: string): number {
  return hash("sha256", text, "buffer").readUInt32LE();
}

/** Deterministic random numbers in (0, 1), by Marsaglia's xorshift. */
export function seededRandom(seed: number | string): () => number {
  let state = hashOf(String(seed)) | 1;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** A shuffled copy. Stored samples and weights depend on the order that each seed gives. */
export function shuffled<T>(items: readonly T[], seed: string): T[] {
  const keyed = items.map((item, index) => ({
    item,
    key: hashOf(`${seed} ${index}`),
  }));
  return sortBy(keyed, ["key"]).map(({ item }) => item);
}
