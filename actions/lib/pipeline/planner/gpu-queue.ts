// Reserves GPUs within the operator's budgets, oldest first.

import { plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { sum } from "#base/units.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { hasPassed, stageOf } from "../record/attempt.ts";
import { endStage } from "../record/events.ts";
import { Ledger } from "../record/ledger.ts";
import {
  type Work,
  byName,
  heldServices,
  openWork,
} from "../record/queries.ts";
import { type SubmissionRecord, openAttempt } from "../record/record.ts";
import { versionsAmong } from "./previews.ts";

export interface Holder {
  service: Service;
  /** Empty where its pods are on their way out. */
  ids: string[];
}

export interface Waiting {
  /** Counts from 1. */
  place: number;
  holders: Holder[];
  /** Its predecessors, where it would fit without them. */
  blockedBy: string[];
  /** They may not be stopped for it, so it holds up nobody behind it. */
  isStuck: boolean;
}

interface Budget {
  limit: number;
  covers: (service: Service) => boolean;
  /** Nobody overtakes those who wait for it. */
  waiters: number;
}

/** The attempts that want one service. */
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

export function holdersOf(
  records: readonly SubmissionRecord[],
): Map<string, Holder> {
  const holders = new Map<string, Holder>();
  for (const record of records) {
    const held = byName(heldServices(record));
    for (const service of [...held.values(), ...record.leaving]) {
      const holder = holders.get(service.name) ?? { service, ids: [] };
      holder.ids.push(...(held.has(service.name) ? [record.id] : []));
      holders.set(service.name, holder);
    }
  }
  return holders;
}

function needsGpusNext({ attempt }: Work): boolean {
  return stageOf(attempt) === "render";
}

function isPreviewOnly({ members }: QueueEntry): boolean {
  return members.every(({ record }) => record.preview);
}

/** Oldest first, and previews after all that is merged. */
function queueEntriesOf(records: readonly SubmissionRecord[]): QueueEntry[] {
  const unreserved = openWork(records).filter(
    ({ attempt }) => !hasPassed(attempt, "render"),
  );
  const parties = [
    ...groupBy(unreserved, ({ attempt }) => attempt.service?.name).values(),
  ].flatMap((members) => {
    const service = members[0]?.attempt.service;
    return service ? [{ service, members }] : [];
  });
  return parties.toSorted(
    (a, b) => Number(isPreviewOnly(a)) - Number(isPreviewOnly(b)),
  );
}

function exceeded(
  budgets: readonly Budget[],
  service: Service,
  holders: readonly Holder[],
): Budget[] {
  const services = [service, ...holders.map((holder) => holder.service)];
  return budgets.filter(
    ({ limit, covers }) =>
      covers(service) && sum(services.filter(covers).map(gpusHeldBy)) > limit,
  );
}

/** The services that serve nothing but what these are to replace. */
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

export function noRoomBeside(
  service: Service,
  ids: readonly string[],
): { message: string; fix: string } {
  const beside =
    ids.length > 0
      ? ` beside ${ids.join(", ")}, which must serve until it has passed`
      : "";
  return {
    message: `The GPU budget has no room for its ${plural(gpusHeldBy(service), "GPU")}${beside}.`,
    fix: "Merge active: false first, or ask the operator for more GPUs or for replace: true on the cluster.",
  };
}

/** Finds what becomes of a party that does not fit: it waits, makes room, or can never fit. */
function holdBack(
  party: QueueEntry,
  all: readonly Holder[],
  budgets: readonly Budget[],
  { ledger, settings }: { ledger: Ledger; settings: Settings },
): Waiting | undefined {
  const { service, members } = party;
  const own = budgets.filter(({ covers }) => covers(service));
  const place = 1 + Math.max(...own.map(({ waiters }) => waiters));
  const records = members.map(({ record }) => record);
  const versions = versionsAmong(records);
  // A preview stops nothing, and nobody waits behind it.
  const isPreview = isPreviewOnly(party);
  const predecessors = predecessorsOf(
    isPreview ? records : versions,
    all,
    ledger,
  );
  // Rollouts that have their room will soon give back that of their own predecessors.
  const ahead = all.flatMap((holder) =>
    holder.ids
      .map((id) => ledger.get(id))
      .filter(
        (record) => openAttempt(record)?.service?.name === holder.service.name,
      ),
  );
  const outgoing = new Set(predecessorsOf(versionsAmong(ahead), all, ledger));
  // So will previews.
  const staying = all.filter(
    (holder) =>
      holder.ids.some((id) => !ledger.get(id).preview) && !outgoing.has(holder),
  );
  const ids = predecessors.flatMap((holder) => holder.ids);
  const fitsBeside = (holders: readonly Holder[]): boolean =>
    exceeded(budgets, service, holders).length === 0;
  const replaces = !isPreview && settings.clusters[service.cluster]?.replace;

  if (!fitsBeside(replaces ? [] : predecessors)) {
    const failure = { fault: "input", ...noRoomBeside(service, ids) } as const;
    for (const { record } of members) {
      ledger.apply(record.id, endStage("render", ledger.stamp.at, failure));
    }
    return undefined;
  }
  const needsTheirRoom =
    !fitsBeside(staying) &&
    fitsBeside(staying.filter((holder) => !predecessors.includes(holder)));
  if (
    needsTheirRoom &&
    replaces &&
    place === 1 &&
    members.some(needsGpusNext)
  ) {
    for (const id of ids) {
      ledger.apply(id, { type: "stopped", stop: { status: "displaced" } });
    }
  }
  const scarce = own.filter(
    (budget) =>
      budget.waiters > 0 || exceeded([budget], service, all).length > 0,
  );
  const isStuck = needsTheirRoom && !replaces;
  for (const budget of scarce) {
    budget.waiters += isStuck || isPreview ? 0 : 1;
  }
  const holders = all.filter((holder) =>
    scarce.some(({ covers }) => covers(holder.service)),
  );
  return { place, holders, blockedBy: needsTheirRoom ? ids : [], isStuck };
}

/** Passes `render` for the attempts that have their weights and fit, and gives those that wait. */
export function reserveGpus(
  ledger: Ledger,
  settings: Settings,
): Map<string, Waiting> {
  const budgets = budgetsOf(settings).filter(({ limit }) => limit < Infinity);
  const holders = holdersOf(ledger.records);
  const queue = new Map<string, Waiting>();
  for (const party of queueEntriesOf(ledger.records)) {
    const { service, members } = party;
    const running = holders.get(service.name);
    const all = budgets.length > 0 ? [...holders.values()] : [];
    const hasTurn = budgets.every(
      ({ covers, waiters }) => !covers(service) || waiters === 0,
    );

    if (
      running
        ? running.ids.length > 0
        : hasTurn && exceeded(budgets, service, all).length === 0
    ) {
      // Those that are still uploading keep their room from the ones behind them.
      holders.set(service.name, {
        service,
        ids: [
          ...(running?.ids ?? []),
          ...members.map(({ record }) => record.id),
        ],
      });
      for (const { record } of members.filter(needsGpusNext)) {
        ledger.apply(record.id, endStage("render", ledger.stamp.at));
      }
      continue;
    }
    // A service that is being deleted cannot be taken up again until it is gone.
    const waiting = running
      ? { place: 1, holders: [running], blockedBy: [], isStuck: false }
      : holdBack(party, all, budgets, { ledger, settings });
    for (const { record } of members) {
      if (waiting) {
        queue.set(record.id, waiting);
      }
    }
  }
  return queue;
}

/** Who waits, as the records stand. */
export function queueOf(
  records: readonly SubmissionRecord[],
  settings: Settings,
): Map<string, Waiting> {
  return reserveGpus(new Ledger(records, { run: "", at: "" }), settings);
}
