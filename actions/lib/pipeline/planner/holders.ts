// Which versions hold which GPUs, and for how long they have.

import { sumBy } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { HOUR_MS } from "#base/units.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import { byName, heldServices } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";

export interface Holder {
  /** Its replicas include the pods that are shutting down. */
  service: Service;
  /** The versions that use the service. Empty while its pods are shutting down. */
  ids: string[];
  /** The most replicas that one of those versions holds. */
  replicas: number;
}

export function holdersOf(
  records: readonly SubmissionRecord[],
): Map<string, Holder> {
  const holders = new Map<string, Holder>();
  for (const record of records) {
    const held = byName(heldServices(record));
    for (const service of byName([
      ...held.values(),
      ...record.leaving,
    ]).values()) {
      const holder = holders.get(service.name) ?? {
        service,
        ids: [],
        replicas: 0,
      };
      const own = held.get(service.name);
      holders.set(service.name, {
        service:
          service.replicas > holder.service.replicas ? service : holder.service,
        ids: own ? [...holder.ids, record.id] : holder.ids,
        replicas: Math.max(holder.replicas, own?.replicas ?? 0),
      });
    }
  }
  return holders;
}

/** The GPUs of each version that has any, by id. The versions on one service have equal shares of it. */
export function gpuSharesOf(
  records: readonly SubmissionRecord[],
): Map<string, number> {
  const uses = records.flatMap((record) =>
    [...byName([...heldServices(record), ...record.leaving]).values()].map(
      (service) => ({ id: record.id, service }),
    ),
  );
  const parts = [
    ...groupBy(uses, ({ service }) => service.name).values(),
  ].flatMap((users) => {
    const gpus = Math.max(...users.map(({ service }) => gpusHeldBy(service)));
    return users.map(({ id }) => ({ id, share: gpus / users.length }));
  });
  return new Map(
    [...groupBy(parts, ({ id }) => id)].map(([id, own]) => [
      id,
      sumBy(own, ({ share }) => share),
    ]),
  );
}

/** A version of Paddock 0.1.0 has no `gpu_time`, and is taken to have had its share since it was deployed. */
export function gpuHoursOf(
  { gpu_time, deployed_at, created_at }: SubmissionRecord,
  share: number,
  now: number,
): number {
  const { hours = 0, at = deployed_at ?? created_at } = gpu_time ?? {};
  return hours + (share * Math.max(0, now - Date.parse(at))) / HOUR_MS;
}

/** Brings `gpu_time` up to date in the records whose share of GPUs has changed since `before`. */
export function withGpuTime(
  before: readonly SubmissionRecord[],
  after: readonly SubmissionRecord[],
  at: string,
): SubmissionRecord[] {
  const [old, next] = [gpuSharesOf(before), gpuSharesOf(after)];
  const earlier = new Map(before.map((record) => [record.id, record]));
  return after.map((record) => {
    const { id } = record;
    if (old.get(id) === next.get(id)) {
      return record;
    }
    const hours = gpuHoursOf(
      earlier.get(id) ?? record,
      old.get(id) ?? 0,
      Date.parse(at),
    );
    return { ...record, gpu_time: { hours, at } };
  });
}
