// Decides what to delete from a store. It does no I/O.

import type { OpenUpload } from "#adapters/s3/objects.ts";
import type { StoredObject } from "#base/object-store.ts";
import { hasPassed } from "#pipeline/record/attempt.ts";
import type { GcState } from "#pipeline/record/gc-state.ts";
import { weightsRootOf } from "#pipeline/record/placement.ts";
import { openWork } from "#pipeline/record/queries.ts";
import {
  type SubmissionRecord,
  hasFailedToWake,
  latestAttempt,
  mainAttempt,
  publicStatus,
} from "#pipeline/record/record.ts";
import type { WeightsFolder } from "./scan.ts";

export interface Garbage {
  url: string;
  /** `weights`: a whole weights folder. `leftovers`: what interrupted uploads left in a folder that is kept. */
  kind: "weights" | "leftovers";
  objects: StoredObject[];
  uploads: OpenUpload[];
}

export interface GcPlan {
  garbage: Garbage[];
  /** Unused weights that are not deleted yet, and when their grace period ends. */
  waiting: { url: string; due_at: string }[];
  unnamed: GcState["unnamed"];
}

export interface GcContext {
  records: readonly SubmissionRecord[];
  unnamed: GcState["unnamed"];
  graceMs: number;
  now: number;
}

/** When each weights URL and attempt folder URL was last needed. Infinity if it is still needed. */
function lastUses(records: readonly SubmissionRecord[]): Map<string, number> {
  const uses = new Map<string, number>();
  for (const record of records) {
    const { leaving, updated, created_at } = record;
    const status = publicStatus(record);
    const services = [
      mainAttempt(record).service,
      latestAttempt(record).service,
    ];
    const hasEnded =
      (status === "failed" || status === "torndown") &&
      leaving.length === 0 &&
      !hasFailedToWake(record);
    const until = hasEnded ? Date.parse(updated?.at ?? created_at) : Infinity;
    for (const service of [...services, ...leaving]) {
      for (const url of service
        ? [weightsRootOf(service), service.weights_url]
        : []) {
        uses.set(url, Math.max(until, uses.get(url) ?? 0));
      }
    }
  }
  return uses;
}

export function planGc(
  folders: readonly WeightsFolder[],
  { records, unnamed, graceMs, now }: GcContext,
): GcPlan {
  const uses = lastUses(records);
  const work = openWork(records).map(({ attempt }) => attempt);
  // A version's weights are unknown until its check stage ends, and that check may be about to reuse stored ones.
  const isCheckPending = work.some(({ service }) => service === undefined);
  // A version deactivated before its check passed records its weights' name but no store, so match by name.
  const namesWithoutStore = records.flatMap(({ status, last }) =>
    status === "inactive" && last.service === undefined
      ? (last.weights?.name ?? [])
      : [],
  );
  const beingWritten = new Set(
    work.flatMap((attempt) =>
      attempt.service && !hasPassed(attempt, "upload")
        ? weightsRootOf(attempt.service)
        : [],
    ),
  );
  const isPastGrace = (time: number): boolean => time + graceMs <= now;
  const plan: GcPlan = { garbage: [], waiting: [], unnamed: {} };

  for (const { url, objects, superseded, uploads } of folders) {
    if (objects.length + uploads.length === 0) {
      continue;
    }
    if (namesWithoutStore.some((name) => url.endsWith(`/${name}/`))) {
      uses.set(url, Infinity);
    }
    const firstSeen = unnamed[url] ?? new Date(now).toISOString();
    if (!uses.has(url)) {
      plan.unnamed[url] = firstSeen;
    }
    const unusedSince = Math.max(
      uses.get(url) ?? Date.parse(firstSeen),
      ...objects.map(({ modifiedMs }) => modifiedMs),
      ...uploads.map(({ startedMs }) => startedMs),
    );
    if (isPastGrace(unusedSince) && !isCheckPending) {
      plan.garbage.push({ url, kind: "weights", objects, uploads });
      continue;
    }
    if (unusedSince < Infinity) {
      plan.waiting.push({
        url,
        due_at: new Date(unusedSince + graceMs).toISOString(),
      });
    }
    const leftovers = {
      objects: superseded.filter(({ key, modifiedMs }) =>
        isPastGrace(
          Math.max(modifiedMs, uses.get(`${url}${key.split("/")[1]}/`) ?? 0),
        ),
      ),
      uploads: uploads.filter(({ startedMs }) => isPastGrace(startedMs)),
    };
    if (
      !beingWritten.has(url) &&
      leftovers.objects.length + leftovers.uploads.length > 0
    ) {
      plan.garbage.push({ url, kind: "leftovers", ...leftovers });
    }
  }
  return plan;
}
