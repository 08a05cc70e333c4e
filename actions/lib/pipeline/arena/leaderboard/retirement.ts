// Decides which deployed models have lost. It is pure.

import type { RetirementSettings } from "#spec/settings/arena-schema.ts";
import type { Difference, Ratings } from "../ratings/ratings.ts";

/** In standard errors. A model is held against several rivals, some of which have been lucky. */
const CLEARLY = 3;

export interface Contender {
  id: string;
  /** Since it was deployed, or came back. */
  battles: number;
  hasPassedCheckpoint: boolean;
  /** It is eligible and has a rating, so it can hold one of the best places. */
  isRanked: boolean;
  isSpared: boolean;
}

export interface Judgement {
  /** The furthest behind first. */
  retired: { id: string; why: string }[];
  /** Looking again after every battle would in the end find any model behind, so each is looked at once. */
  passedCheckpoint: string[];
}

type Lead = Difference & { rival: Contender };

function isClear({ points, standardError }: Difference): boolean {
  return points > CLEARLY * standardError;
}

export function judgeContenders(
  contenders: readonly Contender[],
  ratings: Pick<Ratings, "difference">,
  settings: RetirementSettings,
): Judgement {
  const { keep_best, battle_budget, checkpoint, max_per_run } = settings;
  const losers: { id: string; why: string; points: number }[] = [];
  const passedCheckpoint: string[] = [];

  const unprotected = contenders.filter(({ isSpared }) => !isSpared);
  for (const { id, battles, hasPassedCheckpoint } of unprotected) {
    const isSpent = battles >= battle_budget;
    if (!isSpent && (hasPassedCheckpoint || battles < checkpoint)) {
      continue;
    }
    const leads = contenders
      .filter((rival) => rival.isRanked && rival.id !== id)
      .flatMap((rival): Lead[] => {
        const lead = ratings.difference(rival.id, id);
        return lead ? [{ ...lead, rival }] : [];
      })
      // A newcomer's lead may be luck, and displaces nobody until it is clear or has lasted.
      .filter(
        (lead) =>
          isClear(lead) ||
          (isSpent && lead.points > 0 && lead.rival.battles >= battle_budget),
      )
      .toSorted((a, b) => b.points - a.points);
    const last = leads[keep_best - 1];
    if (last === undefined) {
      passedCheckpoint.push(...(isSpent ? [] : [id]));
      continue;
    }
    const { points, standardError, rival } = last;
    const rule = isSpent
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
