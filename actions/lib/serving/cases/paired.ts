// Statistics of two models' marks on the same cases. Only the cases that one passes and the other fails tell them apart.

import { clamp } from "es-toolkit";

export const SIGNIFICANCE = 0.05;

export type Verdict = "better" | "unclear" | "worse";

/** The two-sided exact McNemar test. Its terms are summed as logarithms, since 2 ** -10,000 is no number. */
export function mcNemar(fixed: number, broke: number): number {
  const flips = fixed + broke;
  let [logTerm, sum] = [-flips * Math.LN2, 0];
  for (let count = 0; count <= Math.min(fixed, broke); count += 1) {
    sum += Math.exp(logTerm);
    logTerm += Math.log((flips - count) / (count + 1));
  }
  return Math.min(1, 2 * sum);
}

/** `ci95` is Bonett and Price's interval for the change of the pass rate. Near its edge it may disagree with the test, which decides. */
export function pairedTest(
  fixed: number,
  broke: number,
  cases: number,
): { p: number; ci95: [number, number]; verdict: Verdict } {
  const p = mcNemar(fixed, broke);
  const [gain, size] = [fixed - broke, cases + 2];
  const margin = 1.96 * Math.sqrt(fixed + broke + 2 - gain ** 2 / size);
  const end = (count: number): number => clamp(count / size, -1, 1);
  return {
    p,
    ci95: [end(gain - margin), end(gain + margin)],
    verdict: p >= SIGNIFICANCE ? "unclear" : gain > 0 ? "better" : "worse",
  };
}

/** The fewest cases by which a model must fall behind to be called worse, if `noise` cases flip each way besides. */
export function smallestDrop(noise: number): number {
  let drop = 1;
  while (mcNemar(noise, noise + drop) >= SIGNIFICANCE) {
    drop += 1;
  }
  return drop;
}
