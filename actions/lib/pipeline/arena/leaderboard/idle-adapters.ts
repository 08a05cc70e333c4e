import { compact } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { DAY_MS, MINUTE_MS } from "#base/units.ts";
import { idleLimits, isBeingMeasured } from "../../planner/idle.ts";
import type { PendingEvent, RepoState } from "../../planner/planner.ts";
import { note, quietly, sleep } from "../../record/events.ts";
import { deployedAmong } from "../../record/queries.ts";
import type { DeployedRecord } from "../../record/record.ts";
import { type AppUse, LONGEST_GAP_MS, lastCallOf } from "./app-use.ts";

/**
 * Stops the shared adapters that no app has called for their idle_minutes, since vLLM's counters cannot tell them apart.
 * A note may be minutes behind, which does no harm: an idle adapter answers while its base runs.
 * So a service's last adapters are left to those counters, which also see the calls that pass no gateway.
 */
export function adapterUseEvents(
  repo: RepoState,
  notes: AppUse,
  at: string,
): PendingEvent[] {
  const limitOf = idleLimits(repo);
  const now = Date.parse(at);
  const isWatched = notes.some(
    ({ until }) => now - Date.parse(until) <= LONGEST_GAP_MS,
  );
  const isUnused = (record: DeployedRecord): boolean =>
    isWatched &&
    !isBeingMeasured(record, repo.settings) &&
    compact([
      record.deployed_at,
      record.woken_at,
      lastCallOf(record.id, notes),
      ...notes.map(({ battled }) => battled?.[record.id]),
    ]).every((time) => now - Date.parse(time) >= limitOf(record) * MINUTE_MS);
  const adapters = deployedAmong(repo.records).filter(
    ({ main }) => main.adapter,
  );
  const unused = [
    ...groupBy(adapters, ({ main }) => main.service.name).values(),
  ].flatMap((all) => (all.every(isUnused) ? [] : all.filter(isUnused)));
  return adapters.flatMap((record) => {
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
