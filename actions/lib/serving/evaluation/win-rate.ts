// Statistics of a judged comparison.

import { clamp, mean, meanBy, sumBy } from "es-toolkit";
import { seededRandom } from "#base/statistics.ts";

const RESAMPLES = 2000;
/** With fewer pairs on either side, length cannot be told from quality. */
const LEAST_PAIRS_EACH_WAY = 5;
/** Keeps the trend at 0 where the differences in length hardly vary. */
const RIDGE = 0.01;

export interface JudgedPair {
  /** 1 for a win, 0 for a loss, and the mean if the pair was judged in both orders. */
  score: number;
  /** The reply's characters, less the other reply's. */
  longerBy: number;
}

/**
 * The 95% interval of the mean, by resampling the conversations. Half a win and half a loss are added
 * to draw from, since a few pairs that all went one way would otherwise seem certain.
 */
export function intervalOf(scores: readonly number[]): [number, number] {
  const pool = [...scores, ...scores, 0, 1];
  const random = seededRandom("resamples");
  const resampledMean = (): number => {
    let total = 0;
    for (let left = scores.length; left > 0; left -= 1) {
      total += pool[Math.floor(random() * pool.length)] ?? 0;
    }
    return total / scores.length;
  };
  const means = Float64Array.from(
    { length: RESAMPLES },
    resampledMean,
  ).toSorted();
  const tail = RESAMPLES * 0.025;
  return [means[tail] ?? 0, means.at(-tail - 1) ?? 1];
}

/**
 * Gives the pairs in which the reply is the longer the same weight as those in which it is the shorter.
 * Within both groups, the trend with the tanh of the standardized difference is taken out first.
 */
export function equalLengthRate(
  pairs: readonly JudgedPair[],
): number | undefined {
  const spread = Math.sqrt(meanBy(pairs, ({ longerBy }) => longerBy ** 2));
  const [longer = [], shorter = [], equal = []] = [1, -1, 0].map((sign) =>
    pairs
      .filter(({ longerBy }) => Math.sign(longerBy) === sign)
      .map(({ score, longerBy }) => ({
        x: Math.tanh(longerBy / spread),
        y: score,
      })),
  );
  const scoreOf = ({ y }: { y: number }): number => y;
  if (Math.min(longer.length, shorter.length) < LEAST_PAIRS_EACH_WAY) {
    return equal.length >= pairs.length / 2
      ? meanBy(equal, scoreOf)
      : undefined;
  }
  const groups = [longer, shorter].map((points) => ({
    points,
    x: meanBy(points, ({ x }) => x),
    y: meanBy(points, scoreOf),
  }));
  const centred = groups.flatMap(({ points, x, y }) =>
    points.map((point) => ({ x: point.x - x, y: point.y - y })),
  );
  const slope =
    sumBy(centred, ({ x, y }) => x * y) /
    (sumBy(centred, ({ x }) => x * x) + RIDGE);
  const adjusted = clamp(mean(groups.map(({ x, y }) => y - slope * x)), 0, 1);
  return mean([
    ...equal.map(scoreOf),
    ...[...longer, ...shorter].map(() => adjusted),
  ]);
}
