// Scans the stores, commits a tombstone for each set of weights to be deleted, and then deletes them.

import { randomUUID } from "node:crypto";
import { omit, sumBy } from "es-toolkit";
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
import { DAY_MS, MINUTE_MS } from "#base/units.ts";
import { PARALLEL_LOOKUPS } from "#model/weights/store/receipts.ts";
import { lostFile } from "#pipeline/record/damaged.ts";
import {
  GC_FILE,
  type GcState,
  hasTombstone,
} from "#pipeline/record/gc-state.ts";
import type { SyncRun } from "../sync/run.ts";
import { type Garbage, type GcPlan, planGc } from "./garbage.ts";
import { OWNER_MARKER, type StoreScan, scanStore } from "./scan.ts";

/** Deletion stops well before the tombstones expire, to allow for clock skew between machines. */
const DELETE_TIMEOUT_MS = 10 * MINUTE_MS;
const TOMBSTONE_TTL_MS = 15 * MINUTE_MS;

export interface GcOptions {
  isDry?: boolean;
  graceDays?: number;
}

export interface GcResult {
  dry_run: boolean;
  /** In a dry run, what would be removed. */
  removed: {
    url: string;
    kind: Garbage["kind"];
    objects: number;
    bytes: number;
    uploads: number;
  }[];
  waiting: GcPlan["waiting"];
  troubles: string[];
}

/** Commits a change to gc's state. If another commit lands first, `change` runs again on the new tip. */
function updateState<T>(
  run: SyncRun,
  change: (state: GcState, tip: Tip) => [GcState, string, T],
): Promise<T> {
  const attempt = async (): Promise<T> => {
    const tip = await run.state.read();
    const [state, subject, result] = change(stateOf(tip), tip);
    if (digestOf(state) !== digestOf(tip.gc ?? {})) {
      await tip.commit(
        tip,
        `${subject}\n\nRun: ${run.id}\n`,
        new Map([[GC_FILE, jsonText(state)]]),
      );
    }
    return result;
  };
  return retry(attempt, run.signal, "long");
}

/** Includes the repository's name, because a copy of the repository has the same `owner` in its records. */
function ownerIdOf({ owner }: GcState, { state }: SyncRun): string {
  return digestOf([owner, state.repository]).slice(0, 16);
}

/** Throws while a record is lost, since its weights would look unused. */
function stateOf({ gc, damaged }: Tip): GcState {
  const lost = lostFile(damaged);
  if (lost !== undefined) {
    throw new PlatformError(`${lost.path} is damaged.`, {
      fix: "Restore that file.",
    });
  }
  return (
    gc ?? {
      format_version: 1,
      owner: randomUUID(),
      unnamed: {},
      tombstones: {},
    }
  );
}

/** Refuses a shared store: gc cannot read the other repository's records to see which weights it needs. */
function assertOwned({ store, owners }: StoreScan, owner: string): void {
  const other = owners.find((id) => id !== owner);
  if (other !== undefined) {
    throw new PlatformError(
      "The store is marked as another repository's, so nothing was deleted.",
      {
        fix: `If it is shared, give each repository its own store.url. If this repository lost its records, restore them. Then, or after a rename, delete the marker ${store.location}${OWNER_MARKER}${other}.`,
      },
    );
  }
}

/** The URLs of the folders that a plan deletes entirely. */
function deletedUrls({ garbage }: GcPlan): string[] {
  return garbage.filter(({ kind }) => kind === "weights").map(({ url }) => url);
}

async function remove(
  store: S3Objects,
  { kind, objects, uploads }: Garbage,
  deadline: AbortSignal,
): Promise<void> {
  const keys = objects.map(({ key }) => key);
  // The first key (the index) and the last (the started marker) are deleted on their own, to keep the order.
  const batches =
    kind === "weights"
      ? [keys.slice(0, 1), keys.slice(1, -1), keys.slice(1).slice(-1)]
      : [keys];
  const options = { concurrency: PARALLEL_LOOKUPS, signal: deadline };
  await pMap(uploads, (upload) => store.abortUpload(upload), options);
  for (const batch of batches) {
    await pMap(batch, (key) => store.remove(key), options);
  }
}

async function collectStore(
  run: SyncRun,
  open: (signal: AbortSignal) => Promise<S3Objects>,
  { isDry, graceDays }: GcOptions,
): Promise<GcPlan> {
  const scan = await scanStore(await open(run.signal));
  const decide = (
    state: GcState,
    { records, services, settings }: Tip,
  ): GcPlan => {
    const now = Date.now();
    const graceMs = (graceDays ?? settings.gc.grace_days) * DAY_MS;
    // A folder with a tombstone is being deleted by another gc run.
    const folders = scan.folders.filter(
      ({ url }) => !hasTombstone(state, url, now),
    );
    return planGc(folders, {
      records,
      services,
      unnamed: state.unnamed,
      graceMs,
      now,
    });
  };
  if (isDry || scan.folders.length === 0) {
    const tip = await run.state.read();
    assertOwned(scan, ownerIdOf(stateOf(tip), run));
    return decide(stateOf(tip), tip);
  }

  const owner = await updateState(run, (state) => [
    state,
    "Start collecting unused weights",
    ownerIdOf(state, run),
  ]);
  if (!scan.owners.includes(owner)) {
    await scan.store.create(OWNER_MARKER + owner, "");
  }
  assertOwned(scan, owner);
  const { plan, deadline } = await updateState(run, (state, tip) => {
    const now = Date.now();
    const decided = decide(state, tip);
    const urls = deletedUrls(decided);
    const until = new Date(now + TOMBSTONE_TTL_MS).toISOString();
    const inThisStore = Object.keys(state.unnamed).filter(
      (url) => url.replace(/[^/]+\/$/, "") === scan.store.location,
    );
    const next = {
      ...state,
      unnamed: { ...omit(state.unnamed, inThisStore), ...decided.unnamed },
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
    const limit = withDeadline(run.signal, DELETE_TIMEOUT_MS);
    return [next, subject, { plan: decided, deadline: limit }];
  });

  // After a failure, a delete request may still be in flight, so the tombstones are left to expire.
  const store = await open(deadline);
  for (const garbage of plan.garbage) {
    await remove(store, garbage, deadline).catch((cause: unknown) => {
      throw deadline.aborted
        ? new PlatformError("Deleting unused weights took over ten minutes.", {
            fix: "A later gc run will delete the rest.",
            cause,
          })
        : cause;
    });
  }
  return updateState(run, (state) => [
    {
      ...state,
      unnamed: omit(state.unnamed, deletedUrls(plan)),
      tombstones: omit(state.tombstones, deletedUrls(plan)),
    },
    "Lift the tombstones of deleted weights",
    plan,
  ]);
}

/** A failure in one store is reported in `troubles`, and the other stores are still collected. */
export async function collectGarbage(
  run: SyncRun,
  options: GcOptions = {},
): Promise<GcResult> {
  const result: GcResult = {
    dry_run: options.isDry ?? false,
    removed: [],
    waiting: [],
    troubles: [],
  };
  for (const [url, open] of run.connect(await run.state.read()).weightStores) {
    const collect = async (): Promise<void> => {
      const { garbage, waiting } = await collectStore(run, open, options);
      result.waiting.push(...waiting);
      result.removed.push(
        ...garbage.map(({ objects, uploads, ...rest }) => ({
          ...rest,
          objects: objects.length,
          bytes: sumBy(objects, ({ size }) => size),
          uploads: uploads.length,
        })),
      );
    };
    await orElse(run.signal, collect, (cause) =>
      result.troubles.push(
        `Unused weights in ${url} cannot be deleted. ${cause}`,
      ),
    );
  }
  return result;
}
