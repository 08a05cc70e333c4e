import { mean, range } from "es-toolkit";
import { expect, test } from "vitest";
import { seededRandom } from "#base/statistics.ts";
import { placesOf } from "#pipeline/report/evaluation-summary.ts";
import { mcNemar, pairedTest, smallestDrop } from "#serving/cases/paired.ts";

// From SciPy 1.17.1: binomtest(fixed, fixed + broke).pvalue.
test.each([
  [0, 1, 1],
  [0, 5, 0.0625],
  [0, 6, 0.03125],
  [9, 1, 0.021484375],
  [3, 3, 1],
  [12, 25, 0.04703102743951604],
  [40, 61, 0.046044066929342785],
  [480, 560, 0.014259079095385853],
  [4900, 5100, 0.04658552770494645],
  [0, 900, 2.3661043723335494e-271],
])("%i fixed and %i broke give SciPy's p", (fixed, broke, p) => {
  expect(mcNemar(fixed, broke) / p).toBeCloseTo(1, 9);
});

test("the interval is Bonett and Price's", () => {
  const margin = (1.96 * Math.sqrt(12 - 64 / 42)) / 42;
  expect(pairedTest(9, 1, 40)).toMatchObject({
    verdict: "better",
    ci95: [
      expect.closeTo(8 / 42 - margin, 9),
      expect.closeTo(8 / 42 + margin, 9),
    ],
  });
  expect([smallestDrop(0), smallestDrop(1), pairedTest(0, 0, 3).p]).toEqual([
    6, 7, 1,
  ]);
});

function shareCalledWorse(fixes: number, breaks: number) {
  const random = seededRandom(`${fixes} ${breaks}`);
  return mean(
    range(2000).map(() => {
      const draws = range(100).map(random);
      const fixed = draws.filter((draw) => draw < fixes).length;
      const broke = draws.filter((draw) => draw >= 1 - breaks).length;
      return Number(pairedTest(fixed, broke, 100).verdict === "worse");
    }),
  );
}

test.each([0.02, 0.1, 0.3, 0.5])(
  "an equal model fails at most 3%% of the time if %f of 100 cases flip",
  (flips) => {
    expect(shareCalledWorse(flips / 2, flips / 2)).toBeLessThanOrEqual(0.03);
  },
);

test("a drop of 20 points on 100 cases is nearly always found", () => {
  expect(shareCalledWorse(0.025, 0.225)).toBeGreaterThan(0.95);
});

function evaluated(
  failed: number[] | undefined,
  perplexity: number,
  digest = "same",
) {
  const cases = failed && {
    total: 40,
    passed: 40 - failed.length,
    pass_rate: 1 - failed.length / 40,
    failed: failed.map(String),
    digest,
    cut: 0,
    examples: [],
  };
  return {
    passed: true,
    gate: [],
    unmeasured: [],
    notes: [],
    cases,
    perplexity,
  };
}

test("a sweep is ranked by its cases, and never by perplexity", () => {
  const sweep = {
    poor: evaluated(range(20), 10),
    near: evaluated([1, 2, 3], 11),
    best: evaluated([0], 12),
    other: evaluated([], 9, "other"),
  };
  expect(Object.fromEntries(placesOf(new Map(Object.entries(sweep))))).toEqual({
    best: { place: 1, isNearBest: false },
    near: { place: 2, isNearBest: true },
    poor: { place: 3, isNearBest: false },
  });
  expect(
    placesOf(
      new Map([
        ["a", evaluated(undefined, 9)],
        ["b", evaluated(undefined, 10)],
      ]),
    ).size,
  ).toBe(0);
});
