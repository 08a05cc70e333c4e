// Acts on the notes that the gateways leave in the store.

import type { ObjectStore } from "#base/object-store.ts";
import { orElse } from "#base/tolerate.ts";
import { readAppUse } from "#pipeline/arena/leaderboard/app-use.ts";
import {
  failureEvents,
  notedUseEvents,
} from "#pipeline/arena/leaderboard/note-events.ts";
import { canWake } from "#pipeline/planner/idle.ts";
import type { PendingEvent, RepoState } from "#pipeline/planner/planner.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import {
  USE_NOTES,
  WAKE_NOTES,
  keyOfWakeNote,
} from "#pipeline/record/store-keys.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const STORE_TIMEOUT_MS = 10_000;

async function withStore<T>(
  run: SyncRun,
  work: (store: ObjectStore) => Promise<T>,
): Promise<T> {
  const { openObjects } = run.connect(await run.state.known());
  return askStore(
    async (signal) => work(await openObjects(signal)),
    run.signal,
    STORE_TIMEOUT_MS,
  );
}

/** Wakes the idle versions that were asked for, and returns any problem. The versions start in a later job, which claims them. */
export async function wakeWanted(run: SyncRun): Promise<string[]> {
  const tip = await run.state.known();
  if (!tip.records.some(canWake)) {
    return [];
  }
  const wake = async (): Promise<string[]> => {
    const keys = (await withStore(run, (store) => store.list(WAKE_NOTES)))
      .map(({ key }) => key)
      .filter((key) => !key.startsWith(USE_NOTES));
    if (keys.length > 0) {
      await update(run, ({ records }) => ({
        request: {
          type: "wake",
          targets: records
            .filter(canWake)
            .filter(({ id, idle_since = "" }) =>
              keys.includes(keyOfWakeNote(id, idle_since)),
            )
            .map(({ id }) => id),
        },
      }));
      await withStore(run, (store) =>
        Promise.all(keys.map((key) => store.remove(key))),
      );
    }
    return [];
  };
  return orElse(run.signal, wake, (cause) => [
    `Could not handle the gateway's requests to wake idle versions. ${cause}`,
  ]);
}

/** Notes what the gateways have seen of each version's use and failures. Returns any problem. */
export async function watchApps(run: SyncRun): Promise<string[]> {
  const deployed = deployedAmong((await run.state.known()).records);
  const watch = async (): Promise<string[]> => {
    const notes = await withStore(run, readAppUse);
    const at = new Date().toISOString();
    const eventsAt = (tip: RepoState): PendingEvent[] => [
      ...failureEvents(tip, notes, at),
      ...notedUseEvents(tip, notes, at),
    ];
    if (eventsAt(await run.state.known()).length > 0) {
      await update(run, (tip) => ({ events: eventsAt(tip) }));
    }
    return [];
  };
  return deployed.length === 0
    ? []
    : orElse(run.signal, watch, (cause) => [
        `Could not read the gateways' notes of use. ${cause}`,
      ]);
}
