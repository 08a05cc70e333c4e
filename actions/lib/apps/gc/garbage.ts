// Decides what in a store is garbage. It is pure.

import type { OpenUpload } from "#adapters/s3/objects.ts";
import type { StoredObject } from "#base/object-store.ts";
import { hasPassed } from "#pipeline/record/attempt.ts";
import type { GcState } from "#pipeline/record/gc-state.ts";
import { placeOf } from "#pipeline/record/placement.ts";
import { openWork } from "#pipeline/record/queries.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  mainAttempt,
  publicStatus,
} from "#pipeline/record/record.ts";
import type { Place } from "./survey.ts";

export interface Garbage {
  url: string;
  /** `weights` is a whole place. `leftovers` are what killed attempts left in one that stays. */
  kind: "weights" | "leftovers";
  objects: StoredObject[];
  uploads: OpenUpload[];
}

export interface Sorting {
  garbage: Garbage[];
  /** Weights that nothing needs, and when their grace period ends. */
  waiting: { url: string; due_at: string }[];
  unnamed: GcState["unnamed"];
}

export interface Sorter {
  records: readonly SubmissionRecord[];
  unnamed: GcState["unnamed"];
  graceMs: number;
  now: number;
}

/** By the URL of weights, and of an attempt's folder, until when it was needed: Infinity where it still is. */
function lastUses(records: readonly SubmissionRecord[]): Map<string, number> {
  const uses = new Map<string, number>();
  for (const record of records) {
    const { leaving, updated, created_at } = record;
    const status = publicStatus(record);
    const attempts = [mainAttempt(record), latestAttempt(record)];
    const hasEnded =
      (status === "failed" || status === "torndown") && leaving.length === 0;
    const until = hasEnded ? Date.parse(updated?.at ?? created_at) : Infinity;
    for (const one of [...attempts.map(({ service }) => service), ...leaving]) {
      for (const url of one ? [placeOf(one), one.weights_url] : []) {
        uses.set(url, Math.max(until, uses.get(url) ?? 0));
      }
    }
  }
  return uses;
}

export function sortPlaces(
  places: readonly Place[],
  { records, unnamed, graceMs, now }: Sorter,
): Sorting {
  const uses = lastUses(records);
  const work = openWork(records).map(({ attempt }) => attempt);
  // Only its check tells which weights a version has, and that check may just have found them stored.
  const isUnsettled = work.some(({ service }) => service === undefined);
  // A version that stopped before its check had passed names its weights, and not their store.
  const unplaced = records.flatMap(({ status, last }) =>
    status === "inactive" && last.service === undefined
      ? (last.weights?.name ?? [])
      : [],
  );
  const beingWritten = new Set(
    work.flatMap((attempt) =>
      attempt.service && !hasPassed(attempt, "upload")
        ? placeOf(attempt.service)
        : [],
    ),
  );
  const isOld = (time: number): boolean => time + graceMs <= now;
  const sorting: Sorting = { garbage: [], waiting: [], unnamed: {} };

  for (const { url, objects, lost, uploads } of places) {
    if (objects.length + uploads.length === 0) {
      continue;
    }
    if (unplaced.some((name) => url.endsWith(`/${name}/`))) {
      uses.set(url, Infinity);
    }
    const firstSeen = unnamed[url] ?? new Date(now).toISOString();
    if (!uses.has(url)) {
      sorting.unnamed[url] = firstSeen;
    }
    const unusedSince = Math.max(
      uses.get(url) ?? Date.parse(firstSeen),
      ...objects.map(({ modifiedMs }) => modifiedMs),
      ...uploads.map(({ startedMs }) => startedMs),
    );
    if (isOld(unusedSince) && !isUnsettled) {
      sorting.garbage.push({ url, kind: "weights", objects, uploads });
      continue;
    }
    if (unusedSince < Infinity) {
      sorting.waiting.push({
        url,
        due_at: new Date(unusedSince + graceMs).toISOString(),
      });
    }
    const leftovers = {
      objects: lost.filter(({ key, modifiedMs }) =>
        isOld(
          Math.max(modifiedMs, uses.get(`${url}${key.split("/")[1]}/`) ?? 0),
        ),
      ),
      uploads: uploads.filter(({ startedMs }) => isOld(startedMs)),
    };
    if (
      !beingWritten.has(url) &&
      leftovers.objects.length + leftovers.uploads.length > 0
    ) {
      sorting.garbage.push({ url, kind: "leftovers", ...leftovers });
    }
  }
  return sorting;
}
