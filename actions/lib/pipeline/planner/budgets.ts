// The operator's GPU budgets, and the services that count against them.

import { partition, sumBy } from "es-toolkit";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { Ledger, Records } from "../record/ledger.ts";
import { demandOf, submittedFileOf } from "../record/queries.ts";
import {
  type SubmissionRecord,
  isDeployed,
  isTemporary,
  openAttempt,
} from "../record/record.ts";
import { heldReplicas } from "../record/service-record.ts";
import { sleepsSoon } from "./idle.ts";
import { versionsAmong } from "./previews.ts";
import { otherSideOf } from "./routes.ts";

export interface Budget {
  limit: number;
  covers: (service: Service) => boolean;
  /** How many queue entries are waiting for this budget. Later entries may not overtake them. */
  waiters: number;
}

export interface Holder {
  /** Its replicas include the pods that are shutting down. */
  service: Service;
  /** The versions that use the service. Empty while it is draining or deleting. */
  ids: string[];
  /** The replicas that another version could share. */
  replicas: number;
}

export function budgetsOf({ policy, clusters }: Settings): Budget[] {
  const perCluster = Object.entries(clusters).map(([name, { max_gpus }]) => ({
    limit: max_gpus ?? Infinity,
    covers: (service: Service) => service.cluster === name,
    waiters: 0,
  }));
  return [
    { limit: policy.max_gpus ?? Infinity, covers: () => true, waiters: 0 },
    ...perCluster,
  ].filter(({ limit }) => limit < Infinity);
}

export function exceededBudgets(
  budgets: readonly Budget[],
  service: Service,
  holders: readonly Pick<Holder, "service">[],
): Budget[] {
  const services = [service, ...holders.map((holder) => holder.service)];
  return budgets.filter(
    ({ limit, covers }) =>
      covers(service) && sumBy(services.filter(covers), gpusHeldBy) > limit,
  );
}

/** The services that hold GPUs, by name. */
export function holdersOf({ records, services }: Records): Map<string, Holder> {
  const holders = new Map<string, Holder>();
  for (const [name, record] of services) {
    const { spec, phase, held } = record;
    if (held > 0) {
      const service = { ...spec, replicas: heldReplicas(record) };
      holders.set(name, {
        service,
        ids: [],
        replicas: phase === "deleting" ? 0 : spec.replicas,
      });
    }
  }
  for (const [name, { service, ids }] of demandOf(records)) {
    const held = holders.get(name);
    const replicas = Math.max(service.replicas, held?.replicas ?? 0);
    holders.set(name, {
      service:
        held && held.service.replicas > replicas
          ? held.service
          : { ...service, replicas },
      ids,
      replicas,
    });
  }
  return holders;
}

/**
 * The services that only the earlier versions of these versions' files use. Those in `replaced` stop once these versions serve.
 * Those in `otherSides` go on, because one of the two is a canary.
 */
export function neighboursOf(
  successors: readonly SubmissionRecord[],
  holders: readonly Holder[],
  ledger: Ledger,
): { replaced: Holder[]; otherSides: Holder[] } {
  const files = new Set(successors.map(submittedFileOf));
  const servesFile = (record: SubmissionRecord, service: Service): boolean =>
    record.wish === "standby" ||
    (isDeployed(record) &&
      record.main.service.name === service.name &&
      files.has(record.file));
  const sharesName = (record: SubmissionRecord): boolean =>
    successors.some(
      (successor) =>
        otherSideOf(successor, ledger)?.id === record.id ||
        otherSideOf(record, ledger)?.id === successor.id,
    );
  const [otherSides, replaced] = partition(
    holders.filter(({ service, ids }) => {
      const users = ids.map((id) => ledger.get(id));
      return (
        users.some(isDeployed) &&
        users.every((record) => servesFile(record, service))
      );
    }),
    ({ ids }) => ids.some((id) => sharesName(ledger.get(id))),
  );
  return { replaced, otherSides };
}

/** The holders that will not free their GPUs by themselves, or when they are asked to. */
export function stayingAmong(
  all: readonly Holder[],
  ledger: Ledger,
  settings: Settings,
): Holder[] {
  // A version that is starting a new service will soon free the GPUs of the one that it replaces.
  const starting = all.flatMap(({ ids, service: { name } }) =>
    ids
      .map((id) => ledger.get(id))
      .filter(
        (record) =>
          openAttempt(record)?.service?.name === name &&
          !(isDeployed(record) && record.main.service.name === name),
      ),
  );
  const { replaced } = neighboursOf(versionsAmong(starting), all, ledger);
  const stays = (record: SubmissionRecord): boolean =>
    record.wish !== "standby" &&
    !isTemporary(record) &&
    !sleepsSoon(record, settings);
  return all.filter(
    (holder) =>
      holder.ids.some((id) => stays(ledger.get(id))) &&
      !replaced.includes(holder),
  );
}
