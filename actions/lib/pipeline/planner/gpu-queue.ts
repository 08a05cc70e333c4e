// Reserves GPUs within the operator's budgets, oldest first.

import { sortBy, sumBy } from "es-toolkit";
import { plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { hasPassed, stageOf } from "../record/attempt.ts";
import { endStage } from "../record/events.ts";
import { Ledger } from "../record/ledger.ts";
import { type Work, openWork } from "../record/queries.ts";
import { type SubmissionRecord, isTemporary } from "../record/record.ts";
import { type Holder, holdersOf } from "./holders.ts";
import { sleepsSoon } from "./idle.ts";
import { versionsAmong } from "./previews.ts";
import { waitingFor } from "./references.ts";

export interface Waiting {
  /** The position in the queue, from 1. */
  place: number;
  holders: Holder[];
  /** The versions that this one is to replace, or its own old service, if it would fit once they stop. */
  blockedBy: string[];
  /** The cluster does not allow stopping `blockedBy` first, so later attempts may overtake this one. */
  isStuck: boolean;
}

interface Budget {
  limit: number;
  covers: (service: Service) => boolean;
  /** How many queue entries are waiting for this budget. Later entries may not overtake them. */
  waiters: number;
}

/** The attempts that need the same service, with the same replicas. */
interface QueueEntry {
  service: Service;
  members: Work[];
}

function budgetsOf({ policy, clusters }: Settings): Budget[] {
  const perCluster = Object.entries(clusters).map(([name, { max_gpus }]) => ({
    limit: max_gpus ?? Infinity,
    covers: (service: Service) => service.cluster === name,
    waiters: 0,
  }));
  return [
    { limit: policy.max_gpus ?? Infinity, covers: () => true, waiters: 0 },
    ...perCluster,
  ];
}

function needsGpusNext({ attempt }: Work): boolean {
  return stageOf(attempt) === "render";
}

function isPreviewOnly({ members }: QueueEntry): boolean {
  return members.every(
    ({ record }) => record.preview ?? record.reference?.head,
  );
}

/** Oldest first, with previews after all merged versions. A version goes after its reference, since there may be room for only one. */
function queueEntriesOf(records: readonly SubmissionRecord[]): QueueEntry[] {
  const unreserved = openWork(records).filter(
    ({ record, attempt }) =>
      attempt !== record.restore &&
      !attempt.source?.needs &&
      !hasPassed(attempt, "render"),
  );
  const byService = groupBy(
    unreserved,
    ({ attempt: { service } }) => `${service?.name} ${service?.replicas}`,
  );
  const entries = [...byService.values()].flatMap((members) => {
    const service = members[0]?.attempt.service;
    return service ? [{ service, members }] : [];
  });
  return sortBy(entries, [isPreviewOnly]);
}

function exceededBudgets(
  budgets: readonly Budget[],
  service: Service,
  holders: readonly Holder[],
): Budget[] {
  const services = [service, ...holders.map((holder) => holder.service)];
  return budgets.filter(
    ({ limit, covers }) =>
      covers(service) && sumBy(services.filter(covers), gpusHeldBy) > limit,
  );
}

/** The services used only by versions that `successors` will replace. */
function predecessorsOf(
  successors: readonly SubmissionRecord[],
  holders: readonly Holder[],
  ledger: Ledger,
): Holder[] {
  const files = new Set(
    successors.map(({ file, preview }) => preview?.path ?? file),
  );
  const isReplaced = (record: SubmissionRecord, service: Service): boolean =>
    record.serving?.service.name === service.name && files.has(record.file);
  return holders.filter(
    ({ service, ids }) =>
      ids.length > 0 && ids.every((id) => isReplaced(ledger.get(id), service)),
  );
}

/** The holders that will not free their GPUs by themselves. */
function stayingAmong(
  all: readonly Holder[],
  ledger: Ledger,
  settings: Settings,
): Holder[] {
  // Rollouts that already hold GPUs will soon free the GPUs of their predecessors.
  const ahead = all.flatMap((holder) =>
    holder.ids
      .map((id) => ledger.get(id))
      .filter((record) =>
        [record.restart, record.candidate].some(
          (attempt) =>
            !attempt?.failure &&
            attempt?.service?.name === holder.service.name &&
            // One that scales its service frees nothing.
            record.serving?.service.name !== holder.service.name,
        ),
      ),
  );
  const outgoing = new Set(predecessorsOf(versionsAmong(ahead), all, ledger));
  const stays = (record: SubmissionRecord): boolean =>
    !isTemporary(record) && !sleepsSoon(record, settings);
  return all.filter(
    (holder) =>
      holder.ids.some((id) => stays(ledger.get(id))) && !outgoing.has(holder),
  );
}

export function gpuBudgetError(
  service: Service,
  ids: readonly string[],
): { message: string; fix: string } {
  const beside =
    ids.length > 0
      ? ` beside ${ids.join(", ")}, which must keep serving until this version has passed`
      : "";
  return {
    message: `The GPU budget has no room for this version's ${plural(gpusHeldBy(service), "GPU")}${beside}.`,
    fix: "Pause the old version first by merging active: false, or ask the operator for more GPUs or for replace: true on the cluster.",
  };
}

function noRoomForReference(service: Service): {
  message: string;
  fix: string;
} {
  return {
    message: `The GPU budget has no room for its ${plural(gpusHeldBy(service), "GPU")}.`,
    fix: "Free some GPUs, or compare with something other than the source.",
  };
}

/** Handles an entry that does not fit now: queues it, displaces its predecessors, or fails it if it can never fit. */
function queueOrFail(
  entry: QueueEntry,
  all: readonly Holder[],
  budgets: readonly Budget[],
  { ledger, settings }: { ledger: Ledger; settings: Settings },
): Waiting | undefined {
  const { service, members } = entry;
  const applicable = budgets.filter(({ covers }) => covers(service));
  const place = 1 + Math.max(...applicable.map(({ waiters }) => waiters));
  const records = members.map(({ record }) => record);
  const versions = versionsAmong(records);
  // The attempts that wait for a reference. If a version needs the same service, the version's rules apply.
  const waiting = (versions.length > 0 ? [] : records).flatMap((record) =>
    waitingFor(record, ledger.records),
  );
  // A preview never displaces a version, and never blocks the queue.
  const isPreview = isPreviewOnly(entry);
  const predecessors = predecessorsOf(
    [
      ...(isPreview ? records : versions),
      ...waiting.map(({ record }) => record),
    ],
    all,
    ledger,
  );
  const staying = stayingAmong(all, ledger, settings);
  const ids = predecessors.flatMap((holder) => holder.ids);
  const fitsBeside = (holders: readonly Holder[]): boolean =>
    exceededBudgets(budgets, service, holders).length === 0;
  const mayReplace = settings.clusters[service.cluster]?.replace;
  const replaces = versions.length > 0 && mayReplace;
  // A reference does not wait for other versions to stop, if that holds up one that could run now.
  const holdsUp = ({ attempt: { service: own = service } }: Work): boolean => {
    const others = staying.filter(
      (holder) =>
        holder.service.name !== own.name &&
        !(mayReplace && predecessors.includes(holder)),
    );
    return (
      !fitsBeside(staying) && exceededBudgets(budgets, own, others).length === 0
    );
  };

  if (!fitsBeside(replaces ? [] : predecessors) || waiting.some(holdsUp)) {
    const failure = {
      fault: "input",
      ...(waiting.length > 0
        ? noRoomForReference(service)
        : gpuBudgetError(service, ids)),
    } as const;
    for (const { record } of members) {
      ledger.apply(record.id, endStage("render", ledger.stamp.at, failure));
    }
    return undefined;
  }
  const needsPredecessorGpus =
    !fitsBeside(staying) &&
    fitsBeside(staying.filter((holder) => !predecessors.includes(holder)));
  if (
    needsPredecessorGpus &&
    replaces &&
    place === 1 &&
    members.some(needsGpusNext)
  ) {
    for (const id of ids) {
      ledger.apply(id, { type: "stopped", stop: { status: "displaced" } });
    }
  }
  const scarce = applicable.filter(
    (budget) =>
      budget.waiters > 0 || exceededBudgets([budget], service, all).length > 0,
  );
  const isStuck = needsPredecessorGpus && !replaces;
  for (const budget of scarce) {
    budget.waiters += isStuck || isPreview ? 0 : 1;
  }
  const holders = all.filter((holder) =>
    scarce.some(({ covers }) => covers(holder.service)),
  );
  return {
    place,
    holders,
    blockedBy: needsPredecessorGpus ? ids : [],
    isStuck,
  };
}

/** Passes `render` for each uploaded attempt that fits the budgets. Returns the waiting attempts by id. */
export function reserveGpus(
  ledger: Ledger,
  settings: Settings,
): Map<string, Waiting> {
  const budgets = budgetsOf(settings).filter(({ limit }) => limit < Infinity);
  const holders = holdersOf(ledger.records);
  const queue = new Map<string, Waiting>();
  for (const entry of queueEntriesOf(ledger.records)) {
    const { service, members } = entry;
    const running = holders.get(service.name);
    // A service that grows is counted once, with its new number of replicas.
    const all =
      budgets.length > 0
        ? [...holders.values()].filter((one) => one !== running)
        : [];
    const hasTurn = budgets.every(
      ({ covers, waiters }) => !covers(service) || waiters === 0,
    );
    const isRunning = running && running.replicas >= service.replicas;
    // Pods that are shutting down cannot be reused, and still hold their GPUs.
    const isShrinking = running && running.service.replicas > running.replicas;

    if (
      isRunning ||
      (!isShrinking &&
        hasTurn &&
        exceededBudgets(budgets, service, all).length === 0)
    ) {
      // Count attempts that are still uploading too, so that later entries cannot take their GPUs.
      const ids = members.map(({ record }) => record.id);
      holders.set(service.name, {
        ...(isRunning ? running : { service, replicas: service.replicas }),
        ids: [...(running?.ids ?? []), ...ids],
      });
      const rendered = {
        ...endStage("render", ledger.stamp.at),
        results: { service },
      };
      for (const { record } of members.filter(needsGpusNext)) {
        ledger.apply(record.id, rendered);
      }
      continue;
    }
    const waiting = isShrinking
      ? { place: 1, holders: [running], blockedBy: [], isStuck: false }
      : queueOrFail(entry, all, budgets, { ledger, settings });
    for (const { record } of members) {
      if (waiting) {
        const blockedBy = waiting.blockedBy.map((id) =>
          id === record.id ? "its old service" : id,
        );
        queue.set(record.id, { ...waiting, blockedBy });
      }
    }
  }
  return queue;
}

/** The GPU queue for these records, which are left unchanged. */
export function queueOf(
  records: readonly SubmissionRecord[],
  settings: Settings,
): Map<string, Waiting> {
  return reserveGpus(new Ledger(records, { run: "", at: "" }), settings);
}
