// Decides what to delete from a store. It does no I/O.

import { compact } from "es-toolkit";
import type { OpenUpload } from "#adapters/s3/objects.ts";
import type { StoredObject } from "#base/object-store.ts";
import { hasPassed } from "#pipeline/record/attempt.ts";
import type { GcState } from "#pipeline/record/gc-state.ts";
import type { Records } from "#pipeline/record/ledger.ts";
import {
  adapterUrlOf,
  foldersOf,
  weightsRootOf,
} from "#pipeline/record/placement.ts";
import { tasksOf } from "#pipeline/record/queries.ts";
import { statusOf } from "#pipeline/record/record.ts";
import type { Service } from "#serving/manifest/service.ts";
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

export interface GcContext extends Records {
  unnamed: GcState["unnamed"];
  graceMs: number;
  now: number;
}

/** When each weights URL and attempt folder URL was last needed. Infinity if it is still needed. */
function lastUses({ records, services }: Records): Map<string, number> {
  const uses = new Map<string, number>();
  const use = (service: Service, until: number): void => {
    for (const url of [weightsRootOf(service), service.weights_url]) {
      uses.set(url, Math.max(until, uses.get(url) ?? 0));
    }
  };
  for (const record of records) {
    const { main, move, passed_at, updated, created_at } = record;
    const status = statusOf(record);
    const hasEnded =
      status === "torndown" || (status === "failed" && !passed_at);
    const until = hasEnded ? Date.parse(updated?.at ?? created_at) : Infinity;
    compact([main, move])
      .flatMap(foldersOf)
      .forEach((folder) => use(folder, until));
  }
  for (const { spec, adapters = {} } of services.values()) {
    use(spec, Infinity);
    Object.keys(adapters).forEach((name) =>
      uses.set(adapterUrlOf(spec, name), Infinity),
    );
  }
  return uses;
}

export function planGc(
  folders: readonly WeightsFolder[],
  { records, services, unnamed, graceMs, now }: GcContext,
): GcPlan {
  const uses = lastUses({ records, services });
  const work = tasksOf(records).map(({ attempt }) => attempt);
  // A version's weights are unknown until its check stage ends, and that check may be about to reuse stored ones.
  const isCheckPending = work.some(({ service }) => service === undefined);
  // A version deactivated before its check passed records its weights' name but no store, so match by name.
  const namesWithoutStore = records.flatMap(({ wish, main }) =>
    wish === "off" && main.service === undefined
      ? (main.weights?.name ?? [])
      : [],
  );
  const beingWritten = new Set(
    work.flatMap((attempt) =>
      hasPassed(attempt, "upload") ? [] : foldersOf(attempt).map(weightsRootOf),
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
