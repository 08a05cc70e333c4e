// Wakes the idle versions for which a gateway has left a note in the store.

import type { ObjectStore } from "#base/object-store.ts";
import { orElse } from "#base/tolerate.ts";
import { canWake } from "#pipeline/planner/idle.ts";
import {
  USE_NOTES,
  WAKE_NOTES,
  keyOfWakeNote,
} from "#pipeline/record/store-keys.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const STORE_TIMEOUT_MS = 10_000;

/** Returns any problem. The versions start in a later job, which claims them. */
export async function wakeWanted(run: SyncRun): Promise<string[]> {
  const tip = await run.state.known();
  if (!tip.records.some(canWake)) {
    return [];
  }
  const withStore = <T>(work: (store: ObjectStore) => Promise<T>): Promise<T> =>
    askStore(
      async (signal) => work(await run.connect(tip).openObjects(signal)),
      run.signal,
      STORE_TIMEOUT_MS,
    );
  const wake = async (): Promise<string[]> => {
    const keys = (await withStore((store) => store.list(WAKE_NOTES)))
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
      await withStore((store) =>
        Promise.all(keys.map((key) => store.remove(key))),
      );
    }
    return [];
  };
  return orElse(run.signal, wake, (cause) => [
    `Could not handle the gateway's requests to wake idle versions. ${cause}`,
  ]);
}
