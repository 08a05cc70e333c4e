// When apps last called each version, as the gateways note it in the store.

import { sortBy } from "es-toolkit";
import pMap from "p-map";
import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { formatTime } from "#base/format.ts";
import type { ObjectStore } from "#base/object-store.ts";
import { DAY_MS, MINUTE_MS } from "#base/units.ts";
import type { DeployedRecord } from "../../record/record.ts";
import { USE_NOTES } from "../../record/store-keys.ts";

/** How often a gateway renews its note. */
export const NOTE_INTERVAL_MS = 10 * MINUTE_MS;
/** A gap of up to this long between notes, as when a gateway restarts, still counts as covered. */
export const LONGEST_GAP_MS = 3 * NOTE_INTERVAL_MS;

/** One gateway process's note. It has seen every call between `since` and `until`. */
export const useNoteSchema = z.object({
  format_version: z.literal(1),
  since: z.iso.datetime(),
  until: z.iso.datetime(),
  /** The last call of each version. */
  used: z.record(z.string(), z.iso.datetime()),
  /** Its last battle, which keeps a shared adapter awake, but spares no version from retirement. */
  battled: z.record(z.string(), z.iso.datetime()).optional(),
  /** The versions that have failed most of their last requests. */
  failing: z.array(z.string()).optional(),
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

export function lastCallOf(id: string, notes: AppUse): string | undefined {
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
