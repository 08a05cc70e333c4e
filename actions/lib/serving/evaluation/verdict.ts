// Turns the figures into a verdict, and applies the limits.

import { compact, uniq } from "es-toolkit";
import type { Fault } from "#base/errors.ts";
import { listOf } from "#base/format.ts";
import { orElse } from "#base/tolerate.ts";
import {
  EVALUATION_LIMITS,
  type EvaluationLimits,
} from "#spec/settings/evaluation-schema.ts";
import { isWithin } from "#spec/settings/limits.ts";
import { SIGNIFICANCE, type Verdict } from "../cases/paired.ts";
import type { CasesResult, Paired } from "../cases/result.ts";
import { perplexityOf } from "./damage.ts";
import type { Logprobs } from "./logprobs.ts";
import type { Comparison, Damage, Evaluation } from "./result.ts";

type Row = Evaluation["gate"][number];

const FIGURE_NAMES = {
  max_kl: "KL divergence",
  max_perplexity_ratio: "perplexity ratio",
  min_win_rate: "win rate",
  min_pass_rate: "pass rate",
};

const OTHER_NAMES = new Map([
  ["source", "its source"],
  ["base", "its base"],
  ["running", "the running service"],
]);

/** A figure, or a sentence on why there is none: `skipped` for lack of something to compare with, `unmeasured` after a fault. */
export interface Finding<T> {
  value?: T;
  skipped?: string;
  unmeasured?: string;
}

/** How the model compares with one other. */
export interface Contrast {
  damage: Finding<Damage>;
  comparison: Finding<Comparison>;
  paired: Finding<Paired>;
}

export interface Findings extends Contrast {
  logprobs: Finding<Logprobs>;
  replies: Finding<unknown>;
  cases: Finding<CasesResult>;
  hasRequired: boolean;
  /** Set if the reference is another model than the predecessor, which the operator's limits still apply to. */
  predecessor?: Contrast & { id: string; limits: EvaluationLimits };
}

/** Turns a fault into the reason why a figure is not measured. */
export function find<T>(
  signal: AbortSignal,
  work: () => Promise<Finding<T>>,
): Promise<Finding<T>> {
  return orElse(signal, work, (unmeasured) => ({ unmeasured }));
}

/** What a report calls the model that a version is compared with. */
export function nameOfOther(id: string): string {
  return OTHER_NAMES.get(id) ?? id;
}

export function judgedVerdict({ ci95: [low, high] }: Comparison): Verdict {
  return low > 0.5 ? "better" : high < 0.5 ? "worse" : "unclear";
}

/** The comparison with the reference, unless the version is worse than its predecessor. */
export function decidingOf({
  reference,
  predecessor,
}: CasesResult): Paired | undefined {
  return predecessor?.verdict === "worse"
    ? predecessor
    : (reference ?? predecessor);
}

/** The cases decide, or else the judge. Perplexity never does: it rises as a model learns a task. */
export function verdictOf({
  cases,
  comparison,
}: Partial<Evaluation>): Verdict | undefined {
  return (
    (cases && decidingOf(cases))?.verdict ??
    (comparison && judgedVerdict(comparison))
  );
}

function figuresOf({
  reference,
  comparison,
  cases,
}: Partial<Evaluation>): Record<
  (typeof EVALUATION_LIMITS)[number],
  number | undefined
> {
  return {
    max_kl: reference?.kl,
    max_perplexity_ratio: reference?.perplexity_ratio,
    min_win_rate: comparison?.win_rate,
    min_pass_rate: cases?.pass_rate,
  };
}

function rowsOf(
  { damage, comparison, paired, cases = {} }: Contrast & Partial<Findings>,
  limits: EvaluationLimits,
): Row[] {
  const figures = figuresOf({
    reference: damage.value,
    comparison: comparison.value,
    cases: cases.value,
  });
  const findings = {
    max_kl: damage,
    max_perplexity_ratio: damage,
    min_win_rate: comparison,
    min_pass_rate: cases,
  };
  const rows = EVALUATION_LIMITS.flatMap((name): Row | [] => {
    const limit = limits[name];
    const { skipped, unmeasured } = findings[name];
    const value =
      skipped && name === "min_win_rate" ? undefined : figures[name];
    return limit === undefined
      ? []
      : {
          name,
          limit,
          value,
          passed:
            value === undefined
              ? Boolean(skipped ?? !unmeasured)
              : isWithin(name, value, limit),
        };
  });
  const { value, unmeasured } = paired;
  return limits.may_regress || !(value ?? unmeasured)
    ? rows
    : [
        ...rows,
        {
          name: "not_worse",
          against: value?.id,
          limit: SIGNIFICANCE,
          value: value?.p,
          passed: value !== undefined && value.verdict !== "worse",
        },
      ];
}

export function conclude(
  findings: Findings,
  limits: EvaluationLimits,
): Evaluation {
  const { logprobs, damage, replies, comparison, cases, paired, predecessor } =
    findings;
  const required = cases.value?.failed_required?.length;
  const gate: Row[] = [
    ...rowsOf(findings, limits),
    ...(findings.hasRequired
      ? [
          {
            name: "required" as const,
            limit: 0,
            value: cases.unmeasured && !required ? undefined : required,
            passed: !required && !cases.unmeasured,
          },
        ]
      : []),
    ...(predecessor
      ? rowsOf(predecessor, {
          ...predecessor.limits,
          min_pass_rate: undefined,
          may_regress: limits.may_regress,
        }).map((row) => ({ ...row, against: predecessor.id }))
      : []),
  ];
  const texts = logprobs.value;
  const all = compact([
    cases,
    paired,
    logprobs,
    damage,
    replies,
    comparison,
    predecessor?.paired,
    predecessor?.damage,
    predecessor?.comparison,
  ]);
  const figures = {
    cases: cases.value && {
      ...cases.value,
      reference: paired.value,
      predecessor: predecessor?.paired.value,
    },
    texts: texts?.length,
    tokens: texts?.flat().length,
    perplexity: texts && perplexityOf(texts),
    reference: damage.value,
    comparison: comparison.value,
  };
  return {
    passed: gate.every(({ passed }) => passed),
    verdict: verdictOf(figures),
    ...figures,
    gate,
    unmeasured: uniq(compact(all.map(({ unmeasured }) => unmeasured))),
    notes: uniq(compact(all.map(({ skipped }) => skipped))),
  };
}

/** Whether the figures that a stored evaluation has are within these limits. */
export function meetsEvaluationLimits(
  evaluation: Partial<Evaluation> = {},
  limits: EvaluationLimits = {},
): boolean {
  const figures = figuresOf(evaluation);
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

function describeExcess(
  { name, limit, value = 0, against }: Row,
  cases: CasesResult | undefined,
): string {
  const other = against && nameOfOther(against);
  if (name === "not_worse") {
    return `It passes significantly fewer cases than ${other} (p = ${Number(value.toPrecision(2))}).`;
  }
  return name === "required"
    ? `These required cases fail: ${listOf(cases?.failed_required ?? [])}.`
    : `The ${FIGURE_NAMES[name]}${other ? ` against ${other}` : ""} is ${Number(value.toPrecision(4))}, and ${other ? "the operator's " : ""}${name} is ${limit}.`;
}

/** An exceeded limit is the submission's fault. A limit whose figure is missing is the platform's. */
export function evaluationFailure({
  gate,
  unmeasured,
  cases,
}: Evaluation): { fault: Fault; message: string; fix: string } | undefined {
  const failed = gate.filter(({ passed }) => !passed);
  const exceeded = failed.filter(({ value }) => value !== undefined);
  if (exceeded.length > 0) {
    const isOnlyWorse = exceeded.every(({ name }) => name === "not_worse");
    return {
      fault: "input",
      message: exceeded.map((row) => describeExcess(row, cases)).join(" "),
      fix: isOnlyWorse
        ? "Submit a better model. To ship this one anyway, set evaluation.limits.may_regress: true."
        : "Submit a better model or a milder quantization, or ask less of it under evaluation.",
    };
  }
  const names = uniq(
    failed.map(({ name }) =>
      name === "not_worse" || name === "required" ? "the cases" : name,
    ),
  );
  return failed.length === 0
    ? undefined
    : {
        fault: "platform",
        message: `The figure for ${names.join(" and ")} was not measured.`,
        fix: unmeasured.join(" "),
      };
}
