// Turns ratings into events for the deployed versions, such as retirements. It has no side effects.

import { sharingVersions } from "../../planner/blends.ts";
import type { PendingEvent, RepoState } from "../../planner/planner.ts";
import { note, retire } from "../../record/events.ts";
import { deployedAmong } from "../../record/queries.ts";
import { isChanging } from "../../record/record.ts";
import { isDown } from "../../record/service-record.ts";
import { type AppUse, reasonToSpare } from "./app-use.ts";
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
  const protectedIds = new Set([
    anchor,
    repo.settings.leaderboard.anchor,
    ...sharingVersions(repo),
  ]);
  const files = new Map(repo.files.map((file) => [file.path, file]));
  return deployedAmong(repo.records).map((record) => {
    // A file may have changed since the last sync.
    const file = files.get(record.file);
    const submission = file?.value?.submission;
    const isLeaving = file === undefined || submission?.active === false;
    const { id, main: serving, battles_before: before = 0 } = record;
    const { num_battles = 0, rank = null } = rows.get(id) ?? {};
    return {
      id,
      battles: before === null ? 0 : num_battles - before,
      hasPassedCheckpoint: record.passed_checkpoint ?? false,
      isRanked: rank !== null && !isLeaving && !isDown(record, repo.services),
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
  { isTrusted, at, appUse }: { isTrusted: boolean; at: string; appUse: AppUse },
): { retired: Judgement["retired"]; spared: string[]; events: PendingEvent[] } {
  const rows = new Map(
    leaderboardOf(repo, rated).rows.map((row) => [row.submission_id, row]),
  );
  const contenders = isTrusted ? contendersOf(repo, rows, rated) : [];
  const { retirement } = repo.settings;
  const { retired: losers, passedCheckpoint } = judgeContenders(
    contenders,
    rated.ratings,
    { ...retirement, max_per_run: Infinity },
  );
  const reasons = new Map(
    deployedAmong(repo.records).map((record) => [
      record.id,
      reasonToSpare(record, appUse, retirement.spare_days, at),
    ]),
  );
  const retired = losers
    .filter(({ id }) => !reasons.get(id))
    .slice(0, retirement.max_per_run);
  const spared = losers.flatMap(({ id }) =>
    reasons.get(id)
      ? `${id} has lost its battles, but stays, because ${reasons.get(id)}.`
      : [],
  );
  // Skip versions with missing battles: once restored, those would count against the new budget.
  const resumed = deployedAmong(repo.records).filter(
    ({ id, battles_before }) =>
      battles_before === null && rated.former_battles?.[id] === undefined,
  );
  const events = [
    ...resumed.map(({ id }): PendingEvent => ({
      id,
      event: note("start a new battle budget", {
        battles_before: rows.get(id)?.num_battles ?? 0,
      }),
    })),
    ...retired.map(({ id, why }): PendingEvent => ({
      id,
      event: retire(why, at),
    })),
    ...passedCheckpoint.map((id): PendingEvent => ({
      id,
      event: note("pass the battle checkpoint", { passed_checkpoint: true }),
    })),
  ];
  return { retired, spared, events };
}
