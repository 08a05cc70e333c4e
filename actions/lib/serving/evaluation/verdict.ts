// Turns the figures into a verdict, and applies the limits.

import { compact, uniq } from "es-toolkit";
import type { Fault } from "#base/errors.ts";
import { tQuantile } from "#base/statistics.ts";
import {
  EVALUATION_LIMITS,
  type EvaluationLimits,
} from "#spec/settings/evaluation-schema.ts";
import { isWithin } from "#spec/settings/limits.ts";
import { perplexityOf } from "./damage.ts";
import type { Logprobs } from "./logprobs.ts";
import type { Comparison, Damage, Evaluation } from "./result.ts";

/** A smaller change of perplexity is no difference, however precisely it was measured. */
const LEAST_CHANGE = 0.01;

const FIGURE_NAMES = {
  max_kl: "KL divergence",
  max_perplexity_ratio: "perplexity ratio",
  min_win_rate: "win rate",
};

/** A figure, or a sentence on why there is none: `skipped` for lack of something to compare with, `unmeasured` after a fault. */
export interface Finding<T> {
  value?: T;
  skipped?: string;
  unmeasured?: string;
}

export type Verdict = NonNullable<Evaluation["verdict"]>;

export interface Findings {
  logprobs: Finding<Logprobs>;
  damage: Finding<Damage>;
  replies: Finding<never>;
  comparison: Finding<Comparison>;
}

function verdictOfInterval(low: number, high: number): Verdict {
  if (low > 0) {
    return "better";
  }
  return high < 0 ? "worse" : "unclear";
}

export function judgedVerdict({ ci95 }: Comparison): Verdict {
  return verdictOfInterval(ci95[0] - 0.5, ci95[1] - 0.5);
}

function perplexityVerdict(
  { perplexity_ratio, perplexity_standard_error: error = Infinity }: Damage,
  texts: number,
): Verdict {
  const gain = -Math.log(perplexity_ratio);
  const margin = Math.max(LEAST_CHANGE, tQuantile(texts - 1) * error);
  return verdictOfInterval(gain - margin, gain + margin);
}

export function conclude(
  { logprobs, damage, replies, comparison }: Findings,
  limits: EvaluationLimits,
): Evaluation {
  const figures = {
    max_kl: [damage, damage.value?.kl],
    max_perplexity_ratio: [damage, damage.value?.perplexity_ratio],
    min_win_rate: [comparison, comparison.value?.win_rate],
  } as const;
  const gate = EVALUATION_LIMITS.flatMap((name) => {
    const limit = limits[name];
    const [{ skipped, unmeasured }, figure] = figures[name];
    if (limit === undefined) {
      return [];
    }
    const value = skipped ? undefined : figure;
    const passed =
      value === undefined
        ? Boolean(skipped ?? !unmeasured)
        : isWithin(name, value, limit);
    return { name, limit, value, passed };
  });
  const texts = logprobs.value;
  // Equal weights say nothing about two ways of prompting and sampling.
  const byPerplexity =
    texts && damage.value && damage.value.kl > 0
      ? perplexityVerdict(damage.value, texts.length)
      : undefined;
  const all = [logprobs, damage, replies, comparison];
  return {
    passed: gate.every(({ passed }) => passed),
    verdict: comparison.value ? judgedVerdict(comparison.value) : byPerplexity,
    texts: texts?.length,
    tokens: texts?.flat().length,
    perplexity: texts && perplexityOf(texts),
    reference: damage.value,
    comparison: comparison.value,
    gate,
    unmeasured: uniq(compact(all.map(({ unmeasured }) => unmeasured))),
    notes: uniq(compact(all.map(({ skipped }) => skipped))),
  };
}

/** Whether the figures that a stored evaluation has are within these limits. */
export function meetsEvaluationLimits(
  { reference, comparison }: Partial<Evaluation> = {},
  limits: EvaluationLimits = {},
): boolean {
  const figures = {
    max_kl: reference?.kl,
    max_perplexity_ratio: reference?.perplexity_ratio,
    min_win_rate: comparison?.win_rate,
  };
  return EVALUATION_LIMITS.every((name) => {
    const [figure, limit] = [figures[name], limits[name]];
    return (
      figure === undefined ||
      limit === undefined ||
      isWithin(name, figure, limit)
    );
  });
}

/** The result of an evaluation that never ended. It keeps any earlier figures. */
export function interrupted(
  earlier: Evaluation | undefined,
  cause = "",
): Evaluation {
  const empty = { passed: true, gate: [], notes: [] };
  const unmeasured = [`The latest evaluation did not end. ${cause}`];
  return { ...empty, ...earlier, unmeasured };
}

/** An exceeded limit is the submission's fault. A limit whose figure is missing is the platform's. */
export function evaluationFailure({
  gate,
  unmeasured,
}: Evaluation): { fault: Fault; message: string; fix: string } | undefined {
  const failed = gate.filter(({ passed }) => !passed);
  const exceeded = failed.flatMap(({ name, limit, value }) =>
    value === undefined
      ? []
      : `The ${FIGURE_NAMES[name]} is ${Number(value.toPrecision(4))}, and ${name} is ${limit}.`,
  );
  if (exceeded.length > 0) {
    return {
      fault: "input",
      message: exceeded.join(" "),
      fix: "Submit a better model or a milder quantization, or loosen evaluation.limits.",
    };
  }
  const names = failed.map(({ name }) => name).join(" and ");
  return failed.length === 0
    ? undefined
    : {
        fault: "platform",
        message: `The figure for ${names} was not measured.`,
        fix: unmeasured.join(" "),
      };
}
