// Decides which deployed models to retire. It has no side effects.

import type { RetirementSettings } from "#spec/settings/arena-schema.ts";
import type { Difference, Ratings } from "../ratings/ratings.ts";

/** A clear lead, in standard errors. It is high because, among several rivals, some lead by chance. */
const CLEAR_LEAD = 3;

export interface Contender {
  id: string;
  /** Battles since the model was deployed, or last resumed serving. */
  battles: number;
  hasPassedCheckpoint: boolean;
  /** The model is eligible and has a rating, so it can be one of the `keep_best`. */
  isRanked: boolean;
  isProtected: boolean;
}

export interface Judgement {
  /** Sorted with the model furthest behind first. */
  retired: { id: string; why: string }[];
  /** Each model is tested once at the checkpoint, because repeated tests would eventually fail any model by chance. */
  passedCheckpoint: string[];
}

type Lead = Difference & { rival: Contender };

function isClear({ points, standardError }: Difference): boolean {
  return points > CLEAR_LEAD * standardError;
}

export function judgeContenders(
  contenders: readonly Contender[],
  ratings: Pick<Ratings, "difference">,
  settings: RetirementSettings,
): Judgement {
  const { keep_best, battle_budget, checkpoint, max_per_run } = settings;
  const losers: { id: string; why: string; points: number }[] = [];
  const passedCheckpoint: string[] = [];

  const unprotected = contenders.filter(({ isProtected }) => !isProtected);
  for (const { id, battles, hasPassedCheckpoint } of unprotected) {
    const atBudget = battles >= battle_budget;
    if (!atBudget && (hasPassedCheckpoint || battles < checkpoint)) {
      continue;
    }
    const leads = contenders
      .filter((rival) => rival.isRanked && rival.id !== id)
      .flatMap((rival): Lead[] => {
        const lead = ratings.difference(rival.id, id);
        return lead ? [{ ...lead, rival }] : [];
      })
      // A lead may be chance, so it counts only if it is clear, or both models have used their battle budget.
      .filter(
        (lead) =>
          isClear(lead) ||
          (atBudget && lead.points > 0 && lead.rival.battles >= battle_budget),
      )
      .toSorted((a, b) => b.points - a.points);
    const last = leads[keep_best - 1];
    if (last === undefined) {
      passedCheckpoint.push(...(atBudget ? [] : [id]));
      continue;
    }
    const { points, standardError, rival } = last;
    const rule = atBudget
      ? `It has had its budget of battles (${battles} of ${battle_budget}), and is not among the best ${keep_best}`
      : `At the checkpoint, after ${battles} battles, it was clearly behind the best ${keep_best}`;
    const gap = `${points.toFixed(0)} points behind ${rival.id}, with a standard error of ${standardError.toFixed(1)}`;
    losers.push({ id, why: `${rule}: it is ${gap}.`, points });
  }
  const retired = losers
    .toSorted((a, b) => b.points - a.points)
    .slice(0, max_per_run)
    .map(({ id, why }) => ({ id, why }));
  return { retired, passedCheckpoint };
}
