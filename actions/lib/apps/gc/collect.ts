// Surveys the stores, commits a tombstone for each set of weights that goes, and deletes.

import { randomUUID } from "node:crypto";
import pMap from "p-map";
import type { Tip } from "#adapters/git/git-state.ts";
import type { S3Objects } from "#adapters/s3/objects.ts";
import { withDeadline } from "#base/deadline.ts";
import { digestOf } from "#base/digest.ts";
import { jsonText } from "#base/documents/parse-json.ts";
import { PlatformError } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import { retry } from "#base/retry.ts";
import { orElse } from "#base/tolerate.ts";
import { DAY_MS, MINUTE_MS, sum } from "#base/units.ts";
import { PARALLEL_LOOKUPS } from "#model/weights/store/receipts.ts";
import {
  GC_FILE,
  type GcState,
  hasTombstone,
} from "#pipeline/record/gc-state.ts";
import type { SyncRun } from "../sync/run.ts";
import { type Garbage, type Sorting, sortPlaces } from "./garbage.ts";
import { OWNER_MARK, type Survey, surveyStore } from "./survey.ts";

/** Deleting stops well before its tombstones expire, so that clocks may differ. */
const DELETING_MS = 10 * MINUTE_MS;
const TOMBSTONE_MS = 15 * MINUTE_MS;

export interface GcOptions {
  isDry?: boolean;
  graceDays?: number;
}

export interface Collection {
  dry_run: boolean;
  /** In a dry run, what would be. */
  removed: {
    url: string;
    kind: Garbage["kind"];
    objects: number;
    bytes: number;
    uploads: number;
  }[];
  waiting: Sorting["waiting"];
  troubles: string[];
}

/** Changes the state at the tip, in a commit that a concurrent one makes start again. */
function changeState<T>(
  run: SyncRun,
  change: (state: GcState, tip: Tip) => [GcState, string, T],
): Promise<T> {
  const attempt = async (): Promise<T> => {
    const tip = await run.state.read();
    const [state, subject, result] = change(stateOf(tip), tip);
    if (digestOf(state) !== digestOf(tip.gc ?? {})) {
      await tip.commit(
        tip.records,
        `${subject}\n\nRun: ${run.id}\n`,
        new Map([[GC_FILE, jsonText(state)]]),
      );
    }
    return result;
  };
  return retry(attempt, run.signal, "long");
}

/** A copy of the repository has the same records, so its name is part of the mark. */
function markOf({ owner }: GcState, { state }: SyncRun): string {
  return digestOf([owner, state.repository]).slice(0, 16);
}

function stateOf({ gc }: Tip): GcState {
  return (
    gc ?? {
      format_version: 1,
      owner: randomUUID(),
      unnamed: {},
      tombstones: {},
    }
  );
}

/** Another repository may need any of these weights, and its records are not ours to read. */
function assertOwned({ store, owners }: Survey, owner: string): void {
  const other = owners.find((one) => one !== owner);
  if (other !== undefined) {
    throw new PlatformError(
      "Another repository keeps weights there, or this one was renamed or has lost its records.",
      {
        fix: `Give each repository a prefix of its own, then delete ${store.location}${OWNER_MARK}${other}.`,
      },
    );
  }
}

/** The entries of a state that are for other stores. */
function elsewhere(
  entries: Record<string, string>,
  { location }: S3Objects,
): Record<string, string> {
  return Object.fromEntries(
    Object.entries(entries).filter(
      ([url]) => url.replace(/[^/]+\/$/, "") !== location,
    ),
  );
}

async function remove(
  store: S3Objects,
  { kind, objects, uploads }: Garbage,
  deadline: AbortSignal,
): Promise<void> {
  const keys = objects.map(({ key }) => key);
  const batches =
    kind === "weights"
      ? [keys.slice(0, 1), keys.slice(1, -1), keys.slice(1).slice(-1)]
      : [keys];
  await pMap(uploads, (upload) => store.abortUpload(upload), {
    concurrency: PARALLEL_LOOKUPS,
    signal: deadline,
  });
  for (const batch of batches) {
    await pMap(batch, (key) => store.remove(key), {
      concurrency: PARALLEL_LOOKUPS,
      signal: deadline,
    });
  }
}

async function collectStore(
  run: SyncRun,
  open: (signal: AbortSignal) => Promise<S3Objects>,
  { isDry, graceDays }: GcOptions,
): Promise<Sorting> {
  const survey = await surveyStore(await open(run.signal));
  const sort = (state: GcState, { records, settings }: Tip): Sorting => {
    const now = Date.now();
    const graceMs = (graceDays ?? settings.gc.grace_days) * DAY_MS;
    // Another gc is at work on those.
    const places = survey.places.filter(
      ({ url }) => !hasTombstone(state, url, now),
    );
    return sortPlaces(places, {
      records,
      unnamed: state.unnamed,
      graceMs,
      now,
    });
  };
  if (isDry || survey.places.length === 0) {
    const tip = await run.state.read();
    assertOwned(survey, markOf(stateOf(tip), run));
    return sort(stateOf(tip), tip);
  }

  const owner = await changeState(run, (state) => [
    state,
    "Start collecting unused weights",
    markOf(state, run),
  ]);
  if (!survey.owners.includes(owner)) {
    await survey.store.create(OWNER_MARK + owner, "");
  }
  assertOwned(survey, owner);
  const { sorting, doomed, deadline } = await changeState(run, (state, tip) => {
    const now = Date.now();
    const sorted = sort(state, tip);
    const urls = sorted.garbage
      .filter(({ kind }) => kind === "weights")
      .map(({ url }) => url);
    const until = new Date(now + TOMBSTONE_MS).toISOString();
    const next = {
      ...state,
      unnamed: { ...elsewhere(state.unnamed, survey.store), ...sorted.unnamed },
      tombstones: Object.fromEntries([
        ...Object.entries(state.tombstones).filter(([url]) =>
          hasTombstone(state, url, now),
        ),
        ...urls.map((url) => [url, until] as const),
      ]),
    };
    const subject =
      urls.length > 0
        ? `Delete ${plural(urls.length, "set")} of weights`
        : "Note which weights are unused";
    const limit = withDeadline(run.signal, DELETING_MS);
    return [next, subject, { sorting: sorted, doomed: urls, deadline: limit }];
  });

  // After a failure a request may still be on its way, so the tombstones are left to expire.
  const store = await open(deadline);
  for (const garbage of sorting.garbage) {
    await remove(store, garbage, deadline).catch((cause: unknown) => {
      throw deadline.aborted
        ? new PlatformError("Deleting took over ten minutes.", {
            fix: "A later run goes on with it.",
            cause,
          })
        : cause;
    });
  }
  const without = (entries: Record<string, string>): Record<string, string> =>
    Object.fromEntries(
      Object.entries(entries).filter(([url]) => !doomed.includes(url)),
    );
  return changeState(run, (state) => [
    {
      ...state,
      unnamed: without(state.unnamed),
      tombstones: without(state.tombstones),
    },
    "Lift the tombstones of deleted weights",
    sorting,
  ]);
}

/** A store that cannot be reached holds up no other. */
export async function collectGarbage(
  run: SyncRun,
  options: GcOptions = {},
): Promise<Collection> {
  const collection: Collection = {
    dry_run: options.isDry ?? false,
    removed: [],
    waiting: [],
    troubles: [],
  };
  for (const [url, open] of run.connect(await run.state.read()).weightStores) {
    const collect = async (): Promise<void> => {
      const { garbage, waiting } = await collectStore(run, open, options);
      collection.waiting.push(...waiting);
      collection.removed.push(
        ...garbage.map(({ objects, uploads, ...place }) => ({
          ...place,
          objects: objects.length,
          bytes: sum(objects.map(({ size }) => size)),
          uploads: uploads.length,
        })),
      );
    };
    await orElse(run.signal, collect, (cause) =>
      collection.troubles.push(
        `Unused weights in ${url} cannot be collected. ${cause}`,
      ),
    );
  }
  return collection;
}
