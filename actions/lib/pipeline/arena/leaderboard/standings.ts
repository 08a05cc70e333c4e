// Turns ratings into events for the deployed versions, such as retirements. It has no side effects.

import { liveBlends } from "../../planner/blends.ts";
import type { PendingEvent, RepoState } from "../../planner/planner.ts";
import { retire } from "../../record/events.ts";
import { deployedAmong } from "../../record/queries.ts";
import { isChanging, isDown } from "../../record/record.ts";
import type { Row } from "./leaderboard-file.ts";
import { leaderboardOf } from "./leaderboard.ts";
import type { RatedBattles } from "./rate-battles.ts";
import {
  type Contender,
  type Judgement,
  judgeContenders,
} from "./retirement.ts";

function contendersOf(
  repo: RepoState,
  rows: ReadonlyMap<string, Row>,
  { anchor }: RatedBattles,
): Contender[] {
  const members = liveBlends(repo).flatMap(({ submission }) =>
    submission.members.map(({ id }) => id),
  );
  const protectedIds = new Set([
    anchor,
    repo.settings.leaderboard.anchor,
    ...members,
  ]);
  const files = new Map(repo.files.map((file) => [file.path, file]));
  return deployedAmong(repo.records).map((record) => {
    // A file may have changed since the last sync.
    const file = files.get(record.file);
    const submission = file?.value?.submission;
    const isLeaving = file === undefined || submission?.active === false;
    const { id, serving, battles_before: before = 0 } = record;
    const { num_battles = 0, rank = null } = rows.get(id) ?? {};
    return {
      id,
      battles: before === null ? 0 : num_battles - before,
      hasPassedCheckpoint: record.passed_checkpoint ?? false,
      isRanked: rank !== null && !isLeaving && !isDown(record),
      isProtected:
        isLeaving ||
        serving.submission.pinned ||
        submission?.pinned === true ||
        protectedIds.has(id) ||
        isChanging(record),
    };
  });
}

/** Starts the battle budget of versions that have resumed serving. Retires versions only if `isTrusted`. */
export function applyStandings(
  repo: RepoState,
  rated: RatedBattles,
  { isTrusted, at }: { isTrusted: boolean; at: string },
): { retired: Judgement["retired"]; events: PendingEvent[] } {
  const rows = new Map(
    leaderboardOf(repo, rated).rows.map((row) => [row.submission_id, row]),
  );
  const contenders = isTrusted ? contendersOf(repo, rows, rated) : [];
  const { retired, passedCheckpoint } = judgeContenders(
    contenders,
    rated.ratings,
    repo.settings.retirement,
  );
  // Skip versions with missing battles: once restored, those would count against the new budget.
  const resumed = deployedAmong(repo.records).filter(
    ({ id, battles_before }) =>
      battles_before === null && rated.former_battles?.[id] === undefined,
  );
  const events = [
    ...resumed.map(({ id }): PendingEvent => ({
      id,
      event: {
        type: "noted",
        field: "battles_before",
        value: rows.get(id)?.num_battles ?? 0,
      },
    })),
    ...retired.map(({ id, why }): PendingEvent => ({
      id,
      event: retire(why, at),
    })),
    ...passedCheckpoint.map((id): PendingEvent => ({
      id,
      event: { type: "noted", field: "passed_checkpoint", value: true },
    })),
  ];
  return { retired, events };
}
