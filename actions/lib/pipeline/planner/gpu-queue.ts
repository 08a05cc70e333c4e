// Reserves GPUs within the operator's budgets, oldest first.

import { sortBy } from "es-toolkit";
import { plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { hasPassed } from "../record/attempt.ts";
import { endStage } from "../record/end-stage.ts";
import { YIELD, stop } from "../record/events.ts";
import { Ledger } from "../record/ledger.ts";
import { type Task, demandOf, tasksOf } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import {
  type Budget,
  type Holder,
  budgetsOf,
  exceededBudgets,
  holdersOf,
  neighboursOf,
  stayingAmong,
} from "./budgets.ts";
import type { RepoState } from "./planner.ts";
import { versionsAmong } from "./previews.ts";

export interface Waiting {
  /** The position in the queue, from 1. */
  place: number;
  holders: Holder[];
  /** The versions that this one is to replace, or its own old service, if it would fit once they stop. */
  blockedBy: string[];
  /** The cluster does not allow stopping `blockedBy` first, so later attempts may overtake this one. */
  isStuck: boolean;
}

/** The attempts that need the same service, with the same replicas. */
interface QueueEntry {
  service: Service;
  members: Task[];
}

function needsGpusNext({ attempt }: Task): boolean {
  return attempt.todo[0] === "render";
}

function isPreviewOnly({ members }: QueueEntry): boolean {
  return members.every(
    ({ record }) => record.preview ?? record.reference?.head,
  );
}

/** Oldest first, with previews after all merged versions. A version that needs a reference joins the queue once the reference has been evaluated. */
function queueEntriesOf(records: readonly SubmissionRecord[]): QueueEntry[] {
  const unreserved = tasksOf(records).filter(
    ({ attempt }) => !attempt.source?.needs && !hasPassed(attempt, "render"),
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

export function gpuBudgetError(
  service: Service,
  ids: readonly string[],
  isCanary = false,
): { message: string; fix: string } {
  const why = isCanary
    ? "takes the rest of this canary's requests"
    : "must keep serving until this version has passed";
  const beside =
    ids.length > 0 ? ` beside ${ids.join(", ")}, which ${why}` : "";
  return {
    message: `The GPU budget has no room for this version's ${plural(gpusHeldBy(service), "GPU")}${beside}.`,
    fix: isCanary
      ? "Remove rollout.percent, or ask the operator for more GPUs."
      : "Pause the old version first by merging active: false, or ask the operator for more GPUs or for replace: true on the cluster.",
  };
}

/** Stops versions on standby, as far as their GPUs keep this service from fitting. */
function endStandbys(
  ledger: Ledger,
  service: Service,
  budgets: readonly Budget[],
): void {
  const standbys = ledger.records.filter(({ wish }) => wish === "standby");
  const needed =
    standbys.length > 0
      ? demandOf(ledger.records.filter(({ wish }) => wish !== "standby"))
      : undefined;
  for (const {
    id,
    main: { service: own = service },
  } of sortBy(standbys, ["standby_until"])) {
    const others = [...demandOf(ledger.records).values()].filter(
      (one) => one.service.name !== service.name,
    );
    const freesGpus =
      own.name !== service.name &&
      own.replicas > (needed?.get(own.name)?.service.replicas ?? 0);
    if (
      freesGpus &&
      exceededBudgets(budgets, service, others).some(({ covers }) =>
        covers(own),
      )
    ) {
      ledger.apply(id, stop("gone", "replaced"));
    }
  }
}

/** Handles an entry that does not fit now: queues it, stops the versions that give way to it, or fails it if it can never fit. */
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
  const { replaced, otherSides } = neighboursOf(
    versions.length > 0 ? versions : records,
    all,
    ledger,
  );
  const ids = replaced.flatMap((holder) => holder.ids);
  const isRevert =
    ids.length > 0 &&
    ids.every((id) =>
      versions.some(({ created_at }) => created_at < ledger.get(id).created_at),
    );
  const replaces =
    versions.length > 0 &&
    (isRevert || settings.clusters[service.cluster]?.replace);
  const fitsBeside = (holders: readonly Holder[]): boolean =>
    exceededBudgets(budgets, service, holders).length === 0;

  if (!fitsBeside(replaces ? otherSides : [...otherSides, ...replaced])) {
    const isCanary = otherSides.length > 0 && !fitsBeside(otherSides);
    const blockers = isCanary
      ? otherSides.flatMap((holder) => holder.ids)
      : ids;
    const failure = {
      fault: "input",
      ...gpuBudgetError(service, blockers, isCanary),
    } as const;
    records.forEach(({ id }) =>
      ledger.apply(
        id,
        endStage({ stage: "render", at: ledger.stamp.at, failure }),
      ),
    );
    return undefined;
  }
  const staying = stayingAmong(all, ledger, settings);
  const needsTheirGpus =
    !fitsBeside(staying) &&
    fitsBeside(staying.filter((holder) => !replaced.includes(holder)));
  if (members.some(needsGpusNext)) {
    endStandbys(ledger, service, budgets);
    if (needsTheirGpus && replaces && place === 1) {
      ids
        .filter((id) => ledger.get(id).wish === "serve")
        .forEach((id) => ledger.apply(id, YIELD));
    }
  }
  const scarce = applicable.filter(
    (budget) =>
      budget.waiters > 0 || exceededBudgets([budget], service, all).length > 0,
  );
  const isStuck = needsTheirGpus && !replaces;
  for (const budget of scarce) {
    budget.waiters += isStuck || isPreviewOnly(entry) ? 0 : 1;
  }
  const holders = all.filter((holder) =>
    scarce.some(({ covers }) => covers(holder.service)),
  );
  return { place, holders, blockedBy: needsTheirGpus ? ids : [], isStuck };
}

/** Passes `render` for each uploaded attempt that fits the budgets. Returns the waiting attempts by id. */
export function reserveGpus(
  ledger: Ledger,
  settings: Settings,
): Map<string, Waiting> {
  const budgets = budgetsOf(settings);
  const holders = holdersOf(ledger);
  const queue = new Map<string, Waiting>();
  for (const entry of queueEntriesOf(ledger.records)) {
    const { service, members } = entry;
    const running = holders.get(service.name);
    // A service that gets more replicas counts against the budgets once, with its new number.
    const all =
      budgets.length > 0
        ? [...holders.values()].filter((one) => one !== running)
        : [];
    const hasTurn = budgets.every(
      ({ covers, waiters }) => !covers(service) || waiters === 0,
    );
    const isRunning = running && running.replicas >= service.replicas;
    // Pods that are shutting down cannot be reused, and still hold their GPUs.
    const isShrinking =
      running &&
      (ledger.services.get(service.name)?.held ?? 0) > running.replicas;

    if (
      isRunning ||
      (!isShrinking &&
        hasTurn &&
        exceededBudgets(budgets, service, all).length === 0)
    ) {
      // Count attempts that are still uploading too, so that later entries cannot take their GPUs.
      const ids = members.map(({ record }) => record.id);
      holders.set(service.name, {
        service:
          running && running.service.replicas > service.replicas
            ? running.service
            : service,
        replicas: Math.max(running?.replicas ?? 0, service.replicas),
        ids: [...(running?.ids ?? []), ...ids],
      });
      for (const { record } of members.filter(needsGpusNext)) {
        ledger.apply(
          record.id,
          endStage({ stage: "render", at: ledger.stamp.at }),
        );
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
export function queueOf(repo: RepoState): Map<string, Waiting> {
  return reserveGpus(new Ledger(repo, { run: "", at: "" }), repo.settings);
}
