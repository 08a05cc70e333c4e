// What a leaderboard means for the deployed versions, as events. It is pure.

import { liveBlends } from "../../planner/blends.ts";
import type { News, Situation } from "../../planner/planner.ts";
import { deployedAmong, openAttempt } from "../../record/attempts.ts";
import type { Row } from "./leaderboard-file.ts";
import { type Season, leaderboardOf } from "./leaderboard.ts";
import {
  type Contender,
  type Judgement,
  judgeContenders,
} from "./retirement.ts";

function contendersOf(
  situation: Situation,
  rows: ReadonlyMap<string, Row>,
  { anchor }: Season,
): Contender[] {
  const members = liveBlends(situation).flatMap(({ submission }) =>
    submission.members.map(({ id }) => id),
  );
  const spared = new Set([
    anchor,
    situation.settings.leaderboard.anchor,
    ...members,
  ]);
  const files = new Map(situation.files.map((file) => [file.path, file]));
  return deployedAmong(situation.records).map((record) => {
    // A file may have changed since the last sync.
    const file = files.get(record.file);
    const wish = file?.value?.submission;
    const isLeaving = file === undefined || wish?.active === false;
    const { id, submission, battles_before: before = 0 } = record;
    const { num_battles = 0, rank = null } = rows.get(id) ?? {};
    return {
      id,
      battles: before === null ? 0 : num_battles - before,
      hasPassedCheckpoint: record.passed_checkpoint ?? false,
      isRanked: rank !== null && !isLeaving,
      isSpared:
        isLeaving ||
        submission.pinned ||
        wish?.pinned === true ||
        spared.has(id) ||
        openAttempt(record) !== undefined,
    };
  });
}

/** Unless the battles are to be trusted, it only starts the budgets of those that have come back. */
export function applyStandings(
  situation: Situation,
  season: Season,
  { isTrusted, at }: { isTrusted: boolean; at: string },
): { retired: Judgement["retired"]; news: News[] } {
  const rows = new Map(
    leaderboardOf(situation, season).rows.map((row) => [
      row.submission_id,
      row,
    ]),
  );
  const contenders = isTrusted ? contendersOf(situation, rows, season) : [];
  const { retired, passedCheckpoint } = judgeContenders(
    contenders,
    season.ratings,
    situation.settings.retirement,
  );
  // Battles that are missing now would count against the new budget once they are restored.
  const returned = deployedAmong(situation.records).filter(
    ({ id, battles_before }) =>
      battles_before === null && season.former_battles?.[id] === undefined,
  );
  const news = [
    ...returned.map(({ id }): News => ({
      id,
      event: { type: "budgetRenewed", battles: rows.get(id)?.num_battles ?? 0 },
    })),
    ...retired.map(({ id, why }): News => ({
      id,
      event: { type: "retired", at, why },
    })),
    ...passedCheckpoint.map((id): News => ({
      id,
      event: { type: "passedCheckpoint" },
    })),
  ];
  return { retired, news };
}
