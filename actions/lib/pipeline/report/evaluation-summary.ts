// An evaluation in a sentence, and a sweep's evaluations as a ranking.

import { compact, uniq } from "es-toolkit";
import { formatAmount, formatShare } from "#base/format.ts";
import type {
  Comparison,
  Damage,
  Evaluation,
} from "#serving/evaluation/result.ts";

const VERDICTS = {
  better: "Better than",
  unclear: "No clear difference from",
  worse: "Worse than",
};

function percent(share: number): number {
  return Math.round(100 * share);
}

export function winsText({ win_rate, ci95: [low, high] }: Comparison): string {
  return `${percent(win_rate)}% (${percent(low)}–${percent(high)}%)`;
}

export function referenceName({ id }: Damage): string {
  return id === "source" ? "its source" : id;
}

function perplexityChange({ perplexity_ratio: ratio }: Damage): string {
  return `${formatShare(Math.abs(ratio - 1))} ${ratio < 1 ? "lower" : "higher"}`;
}

export function judgedSentence(
  verdict: keyof typeof VERDICTS,
  comparison: Comparison,
): string {
  return `${VERDICTS[verdict]} ${comparison.against}: wins ${winsText(comparison)}`;
}

function findingOf({
  verdict,
  comparison,
  reference,
  perplexity,
}: Evaluation): string | undefined {
  const changed = reference?.kl ? reference : undefined;
  if (verdict && comparison) {
    const than =
      changed?.id === comparison.against
        ? ""
        : ` than ${changed && referenceName(changed)}'s`;
    const more = changed
      ? `; perplexity ${perplexityChange(changed)}${than}`
      : "";
    return `${judgedSentence(verdict, comparison)}${more}.`;
  }
  if (verdict && changed) {
    return `${VERDICTS[verdict]} ${referenceName(changed)}, by perplexity alone: ${perplexityChange(changed)}; KL divergence ${formatAmount(changed.kl)}.`;
  }
  if (perplexity === undefined) {
    return undefined;
  }
  return reference
    ? `Perplexity ${formatAmount(perplexity)}, the same as ${referenceName(reference)}'s. The replies were not compared.`
    : `Perplexity ${formatAmount(perplexity)}, not compared with anything.`;
}

/** Plain text. */
export function verdictSentence(evaluation: Evaluation): string {
  const finding = findingOf(evaluation);
  if (finding === undefined) {
    return "Quality not measured.";
  }
  return evaluation.unmeasured.length > 0
    ? `${finding} Some figures were not measured.`
    : finding;
}

/** For a table that has the figures in other columns. */
export function shortVerdict({
  verdict,
  comparison,
  reference,
  unmeasured,
}: Evaluation): string {
  const rival = comparison?.against ?? (reference && referenceName(reference));
  return compact([
    verdict && `${VERDICTS[verdict]} ${rival}.`,
    unmeasured.length > 0 && "⚠️ Not fully measured.",
  ]).join(" ");
}

/** The columns of a sweep's table. */
export function qualityFigures({
  comparison,
  perplexity,
  reference,
}: Evaluation): Record<string, string | undefined> {
  return {
    Wins: comparison && winsText(comparison),
    Perplexity:
      perplexity === undefined ? "not measured" : formatAmount(perplexity),
    KL: reference && formatAmount(reference.kl),
  };
}

/**
 * Ranks by the win rate if all that were judged met the same version, which itself stands at 50%. Else ranks
 * by perplexity, if all scored the same tokens. Versions with equal figures share a place.
 */
export function placesOf(
  evaluations: ReadonlyMap<string, Evaluation>,
): Map<string, number> {
  const all = [...evaluations.values()];
  const rivals = uniq(
    compact(all.map(({ comparison }) => comparison?.against)),
  );
  const tokens = uniq(compact(all.map(({ measured }) => measured?.tokens)));
  const merits = [...evaluations].flatMap(
    ([id, { comparison, perplexity }]) => {
      const merit =
        rivals.length === 1
          ? id === rivals[0]
            ? 0.5
            : comparison?.win_rate
          : tokens.length === 1 && perplexity
            ? -perplexity
            : undefined;
      return merit === undefined ? [] : { id, merit };
    },
  );
  const isRanking = uniq(merits.map(({ merit }) => merit)).length > 1;
  return new Map(
    (isRanking ? merits : []).map(({ id, merit }) => [
      id,
      1 + merits.filter((other) => other.merit > merit).length,
    ]),
  );
}
