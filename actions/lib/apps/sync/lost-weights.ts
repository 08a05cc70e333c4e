// Finds deployed versions whose weights have left the store, so that an upload job stores them again.

import { uniqBy } from "es-toolkit";
import pMap from "p-map";
import type { Tip } from "#adapters/git/git-state.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { orElse } from "#base/tolerate.ts";
import { PARALLEL_LOOKUPS } from "#model/weights/store/receipts.ts";
import {
  INDEX_FILE,
  weightsIndexSchema,
} from "#model/weights/store/weights-index.ts";
import type { PendingEvent } from "#pipeline/planner/planner.ts";
import { restoreEvents } from "#pipeline/planner/restores.ts";
import { LOSE_WEIGHTS } from "#pipeline/record/events.ts";
import { hasTombstone } from "#pipeline/record/gc-state.ts";
import { foldersOf, weightsRootOf } from "#pipeline/record/placement.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";
import { storeOf } from "#serving/manifest/cluster-spec.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const LOOKUP_TIMEOUT_MS = 10_000;

/** Compares the index with the names and sizes in the folder that the service reads. That takes two requests. */
async function hasAllFiles(
  run: SyncRun,
  tip: Tip,
  service: Service,
  signal: AbortSignal,
): Promise<boolean> {
  const { settings } = tip;
  const root = weightsRootOf(service);
  // Not `openStore`, which is for writers: it reads the branch tip, and waits for gc.
  const store = { ...storeOf(settings, service.cluster), url: root };
  const objects = await run
    .connect({ ...tip, settings: { ...settings, store } })
    .openObjects(signal);
  // A damaged index counts as a loss, so that the upload job names it.
  const index = parseJson(
    (await objects.read(INDEX_FILE)) ?? "",
    weightsIndexSchema,
  );
  if (index === undefined) {
    return false;
  }
  const folder = service.weights_url.slice(root.length);
  const sizes = new Map(
    (await objects.list(folder)).map(({ key, size }) => [key, size]),
  );
  return index.files.every(
    ({ name, size }) => sizes.get(folder + name) === size,
  );
}

/** One deployed service for each folder of weights. Leaves out the folders that gc is still deleting, and those in a former bucket. */
function servicesToCheck({ records, gc, settings }: Tip): Service[] {
  const bucketOf = (url: string): string => new URL(url).host;
  return uniqBy(
    deployedAmong(records).flatMap(({ main }) => foldersOf(main)),
    ({ weights_url }) => weights_url,
  ).filter(
    (service) =>
      bucketOf(service.weights_url) ===
        bucketOf(storeOf(settings, service.cluster).url) &&
      !hasTombstone(gc, weightsRootOf(service), Date.now()),
  );
}

/** Notes missing weights in the records. A store that does not answer changes nothing, and is returned as a problem. */
export async function findLostWeights(run: SyncRun): Promise<string[]> {
  const tip = await run.state.known();
  const isStored = new Map<string, boolean>();
  const problems = new Map<string, string>();
  const look = async (service: Service): Promise<void> => {
    const ask = (signal: AbortSignal): Promise<boolean> =>
      hasAllFiles(run, tip, service, signal);
    isStored.set(
      service.weights_url,
      await askStore(ask, run.signal, LOOKUP_TIMEOUT_MS),
    );
  };
  await pMap(
    servicesToCheck(tip),
    async (service) => {
      const { cluster } = service;
      // After one failure, the cluster's other weights are skipped, so that a hanging store is waited for once.
      if (!problems.has(cluster)) {
        await orElse(
          run.signal,
          () => look(service),
          (cause) =>
            problems.set(
              cluster,
              `Could not check that the weights of the cluster ${cluster} are still stored. ${cause}`,
            ),
        );
      }
    },
    { concurrency: PARALLEL_LOOKUPS },
  );

  const eventsOf = ({ records }: Tip): PendingEvent[] =>
    restoreEvents(records, isStored);
  if (eventsOf(tip).length > 0) {
    const { entries } = await update(run, (latest) => ({
      events: eventsOf(latest),
    }));
    for (const { id, name } of entries) {
      if (name === LOSE_WEIGHTS.name) {
        run.progress.warn(
          `The weights of ${id} are missing from the store, and will be stored again.`,
        );
      }
    }
  }
  return [...problems.values()];
}
