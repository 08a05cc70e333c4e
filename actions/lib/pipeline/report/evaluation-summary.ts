// An evaluation in a sentence, and a sweep's evaluations as a ranking.

import { compact, difference, maxBy, uniq } from "es-toolkit";
import { formatAmount, formatShare } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { SIGNIFICANCE, mcNemar } from "#serving/cases/paired.ts";
import type { CasesResult } from "#serving/cases/result.ts";
import type {
  Comparison,
  Damage,
  Evaluation,
} from "#serving/evaluation/result.ts";
import {
  decidingOf,
  judgedVerdict,
  nameOfOther,
  verdictOf,
} from "#serving/evaluation/verdict.ts";
import { VERDICTS, casesSentence, passCount } from "./cases-section.ts";

export interface Place {
  /** From 1. */
  place: number;
  /** It has passed fewer cases than the best, but not significantly. */
  isNearBest?: boolean;
}

function percent(share: number): number {
  return Math.round(100 * share);
}

export function winsText({ win_rate, ci95: [low, high] }: Comparison): string {
  return `${percent(win_rate)}% (${percent(low)}–${percent(high)}%)`;
}

export function judgedSentence(comparison: Comparison): string {
  return `${VERDICTS[judgedVerdict(comparison)]} ${nameOfOther(comparison.against)}: wins ${winsText(comparison)}.`;
}

/** A difference from the same model can only be damage. One from another model is change, for better or worse. */
export function differenceName({ id }: Damage): string {
  return `${id === "source" || id === "running" ? "Damage against" : "Change from"} ${nameOfOther(id)}`;
}

function differenceSentence(damage: Damage): string {
  const { kl, perplexity_ratio: ratio } = damage;
  return `${differenceName(damage)}: KL divergence ${formatAmount(kl)}, perplexity ${formatShare(Math.abs(ratio - 1))} ${ratio < 1 ? "lower" : "higher"}.`;
}

/** Plain text. */
export function verdictSentence(evaluation: Evaluation): string {
  const { cases, comparison, reference, unmeasured } = evaluation;
  const isPaired = cases?.reference ?? cases?.predecessor;
  return compact([
    cases && casesSentence(cases),
    comparison && !isPaired && judgedSentence(comparison),
    !cases && !comparison && "Quality was not compared.",
    !cases && reference?.kl && differenceSentence(reference),
    unmeasured.length > 0 && "Some figures were not measured.",
  ]).join(" ");
}

/** For a table that has the figures in other columns. */
export function shortVerdict(evaluation: Evaluation): string {
  const { cases, comparison, unmeasured } = evaluation;
  const verdict = verdictOf(evaluation);
  const rival = (cases && decidingOf(cases))?.id ?? comparison?.against ?? "";
  return compact([
    verdict && `${VERDICTS[verdict]} ${nameOfOther(rival)}.`,
    unmeasured.length > 0 && "⚠️ Not fully measured.",
  ]).join(" ");
}

/** The columns of a sweep's table. */
export function qualityFigures({
  cases,
  comparison,
  perplexity,
  reference,
}: Evaluation): Record<string, string | undefined> {
  return {
    Cases: cases && passCount(cases),
    Wins: comparison && winsText(comparison),
    Perplexity:
      perplexity === undefined ? "not measured" : formatAmount(perplexity),
    KL: reference && formatAmount(reference.kl),
  };
}

/** Versions with equal merit share a place. */
function ranked(
  merits: readonly (readonly [string, number])[],
): Map<string, Place> {
  return new Map(
    merits.map(([id, merit]) => [
      id,
      { place: 1 + merits.filter((other) => other[1] > merit).length },
    ]),
  );
}

function placesByCases(
  all: readonly (readonly [string, CasesResult])[],
): Map<string, Place> {
  const places = ranked(all.map(([id, { passed }]) => [id, passed]));
  const best = maxBy(all, ([, { passed }]) => passed)?.[1].failed ?? [];
  for (const [id, { failed }] of all) {
    const p = mcNemar(
      difference(best, failed).length,
      difference(failed, best).length,
    );
    const { place = 1 } = places.get(id) ?? {};
    places.set(id, { place, isNearBest: place > 1 && p >= SIGNIFICANCE });
  }
  return places;
}

/** Ranks the most versions that have the same cases. Else ranks by the win rate, if all that were judged met one version, which itself stands at 50%. */
export function placesOf(
  evaluations: ReadonlyMap<string, Evaluation>,
): Map<string, Place> {
  const withCases = [...evaluations].flatMap(([id, { cases }]) =>
    cases ? [[id, cases] as const] : [],
  );
  const alike = maxBy(
    [...groupBy(withCases, ([, { digest }]) => digest).values()],
    ({ length }) => length,
  );
  if (alike && alike.length > 1) {
    return placesByCases(alike);
  }
  const rivals = uniq(
    compact(
      [...evaluations.values()].map(({ comparison }) => comparison?.against),
    ),
  );
  const merits = [...evaluations].flatMap(([id, { comparison }]) => {
    const merit = id === rivals[0] ? 0.5 : comparison?.win_rate;
    return merit === undefined || rivals.length > 1
      ? []
      : [[id, merit] as const];
  });
  return ranked(
    uniq(merits.map(([, merit]) => merit)).length > 1 ? merits : [],
  );
}
