// When apps last called each version, as the gateways note it in the store.

import { compact, sortBy } from "es-toolkit";
import pMap from "p-map";
import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { formatTime } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import type { ObjectStore } from "#base/object-store.ts";
import { DAY_MS, MINUTE_MS } from "#base/units.ts";
import { idleLimits, isBeingMeasured } from "../../planner/idle.ts";
import type { PendingEvent, RepoState } from "../../planner/planner.ts";
import { note, quietly, sleep } from "../../record/events.ts";
import { deployedAmong } from "../../record/queries.ts";
import type { DeployedRecord } from "../../record/record.ts";
import { USE_NOTES } from "../../record/store-keys.ts";

/** How often a gateway renews its note. */
export const NOTE_INTERVAL_MS = 10 * MINUTE_MS;
/** A gap of up to this long between notes, as when a gateway restarts, still counts as covered. */
const LONGEST_GAP_MS = 3 * NOTE_INTERVAL_MS;

/** One gateway process's note. It has seen every call between `since` and `until`. */
export const useNoteSchema = z.object({
  format_version: z.literal(1),
  since: z.iso.datetime(),
  until: z.iso.datetime(),
  /** The last call of each version. */
  used: z.record(z.string(), z.iso.datetime()),
});

export type UseNote = z.infer<typeof useNoteSchema>;
export type AppUse = readonly UseNote[];

/** Deletes the notes that ended over `days` ago. A damaged note covers no time. */
export async function readAppUse(
  store: ObjectStore,
  days = Infinity,
): Promise<AppUse> {
  const read = async ({ key }: { key: string }): Promise<UseNote[]> => {
    const note = parseJson((await store.read(key)) ?? "", useNoteSchema);
    if (note && Date.now() - Date.parse(note.until) > (days + 1) * DAY_MS) {
      await store.remove(key);
    }
    return note ? [note] : [];
  };
  return (
    await pMap(await store.list(USE_NOTES), read, { concurrency: 16 })
  ).flat();
}

function lastCallOf(id: string, notes: AppUse): string | undefined {
  return notes
    .flatMap(({ used }) => used[id] ?? [])
    .toSorted()
    .at(-1);
}

/** Why a version may be in use. Undefined if the notes show that no app has called it for `days`, or since it was deployed. */
export function reasonToSpare(
  { id, deployed_at }: DeployedRecord,
  notes: AppUse,
  days: number,
  at: string,
): string | undefined {
  const now = Date.parse(at);
  const oldest = now - days * DAY_MS;
  const last = lastCallOf(id, notes);
  if (last !== undefined && Date.parse(last) > oldest) {
    return `an app called it at ${formatTime(last)}`;
  }
  let covered = Math.max(oldest, Date.parse(deployed_at));
  let isWatched = days === 0;
  for (const { since, until } of sortBy(notes, ["since"])) {
    if (
      Date.parse(since) <= covered + LONGEST_GAP_MS &&
      Date.parse(until) >= covered
    ) {
      [covered, isWatched] = [Date.parse(until), true];
    }
  }
  return isWatched && now - covered <= LONGEST_GAP_MS
    ? undefined
    : `no gateway has noted whether apps called it after ${formatTime(new Date(covered).toISOString())}`;
}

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
