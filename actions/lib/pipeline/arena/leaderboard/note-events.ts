// Turns the gateways' notes into events: a version's last use, its end for lack of use, and its failures.

import { compact, maxBy } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { DAY_MS, MINUTE_MS } from "#base/units.ts";
import { idleLimits, isBeingMeasured } from "../../planner/idle.ts";
import type { PendingEvent, RepoState } from "../../planner/planner.ts";
import { note, quietly, sleep } from "../../record/events.ts";
import { deployedAmong } from "../../record/queries.ts";
import type { DeployedRecord } from "../../record/record.ts";
import { serviceOf } from "../../record/service-record.ts";
import {
  type AppUse,
  LONGEST_GAP_MS,
  NOTE_INTERVAL_MS,
  lastCallOf,
} from "./app-use.ts";

function freshAmong(notes: AppUse, at: string): AppUse {
  return notes.filter(
    ({ until }) => Date.parse(at) - Date.parse(until) <= LONGEST_GAP_MS,
  );
}

/** A gateway that has stopped says nothing of the present, so for each version the latest note that knows it decides. */
export function failureEvents(
  { records }: RepoState,
  notes: AppUse,
  at: string,
): PendingEvent[] {
  const fresh = freshAmong(notes, at);
  return deployedAmong(records).flatMap(
    ({ id, failing_since, deployed_at }) => {
      const last = maxBy(fresh, ({ used }) => Date.parse(used[id] ?? "") || 0);
      const isFailing =
        (last?.failing?.includes(id) ?? false) &&
        (last?.used[id] ?? "") >= deployed_at;
      const event = note("note whether its requests fail", {
        failing_since: isFailing ? at : undefined,
      });
      return isFailing === (failing_since !== undefined) ? [] : { id, event };
    },
  );
}

/**
 * Stops the versions that no app has called for their idle_minutes, where vLLM's counters cannot show that: shared adapters, and ranges of replicas.
 * A note may be minutes behind, so a range waits that much longer. An idle adapter answers while its base runs,
 * so only a service's last adapters are left to those counters, which also see the calls that pass no gateway.
 */
export function notedUseEvents(
  repo: RepoState,
  notes: AppUse,
  at: string,
): PendingEvent[] {
  const limitOf = idleLimits(repo);
  const now = Date.parse(at);
  const isWatched = freshAmong(notes, at).length > 0;
  const hasRange = (record: DeployedRecord): boolean =>
    serviceOf(record, repo.services)?.spec.scaling !== undefined;
  const isUnused = (record: DeployedRecord): boolean =>
    isWatched &&
    !isBeingMeasured(record, repo.settings) &&
    compact([
      record.deployed_at,
      record.woken_at,
      lastCallOf(record.id, notes),
      ...notes.map(({ battled }) => battled?.[record.id]),
    ]).every(
      (time) =>
        now - Date.parse(time) >=
        limitOf(record) * MINUTE_MS + (hasRange(record) ? NOTE_INTERVAL_MS : 0),
    );
  const noted = deployedAmong(repo.records).filter(
    (record) => record.main.adapter ?? hasRange(record),
  );
  const unused = [
    ...groupBy(noted, ({ main }) => main.service.name).values(),
  ].flatMap((all) =>
    all.every(isUnused) && !all.some(hasRange) ? [] : all.filter(isUnused),
  );
  return noted.flatMap((record) => {
    const { id, used_at: known } = record;
    const used_at = lastCallOf(id, notes) ?? known;
    const noteUse = {
      id,
      event: quietly(note("note its last use", { used_at })),
    };
    if (unused.includes(record)) {
      return [noteUse, { id, event: sleep(at) }];
    }
    // Each change costs a commit.
    const isNews =
      used_at && !(Date.parse(used_at) - Date.parse(known ?? "") < DAY_MS);
    return isNews ? noteUse : [];
  });
}
