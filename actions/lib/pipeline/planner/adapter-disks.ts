// Keeps the adapters of each service within its pods' disk, by giving a base further services.

import { compact, range, sum } from "es-toolkit";
import { GIB } from "#base/units.ts";
import { type Service, withSpec } from "#serving/manifest/service.ts";
import { hasPassed } from "../record/attempt.ts";
import { changeTask } from "../record/events.ts";
import type { Ledger, Records } from "../record/ledger.ts";
import { tasksOf } from "../record/queries.ts";

/** The bytes of each adapter, by its name. */
type Disk = Record<string, number>;

/** The adapters that have a place on each service, by its name. An idle version keeps its place. A stopped one has none, unless the pods have fetched it. */
export function disksOf({ records, services }: Records): Map<string, Disk> {
  const disks = new Map<string, Disk>();
  for (const [name, { adapters }] of services) {
    if (adapters) {
      disks.set(name, { ...adapters });
    }
  }
  for (const { reason, main, move } of records) {
    for (const attempt of reason ? [] : compact([main, move])) {
      const { adapter, service } = attempt;
      if (adapter && service && hasPassed(attempt, "render")) {
        const disk = disks.get(service.name) ?? {};
        disk[adapter.name] = adapter.bytes;
        disks.set(service.name, disk);
      }
    }
  }
  return disks;
}

/** Gives each adapter that is ready for GPUs a service with room: one that has it already, or else one that runs, or else the first. */
export function placeAdapters(ledger: Ledger): void {
  const waiting = tasksOf(ledger.records).filter(
    ({ attempt }) => attempt.adapter && attempt.todo[0] === "render",
  );
  if (waiting.length === 0) {
    return;
  }
  const disks = disksOf(ledger);
  const highest = Math.max(
    0,
    ...[...ledger.services.values()].map(
      ({ spec }) => spec.adapters?.generation ?? 0,
    ),
  );
  for (const { record, attempt } of waiting) {
    const { adapter, service: own } = attempt;
    if (!adapter || !own?.adapters) {
      continue;
    }
    const { adapters } = own;
    const has = ({ name }: Service): boolean =>
      disks.get(name)?.[adapter.name] !== undefined;
    const hasRoom = ({ name }: Service): boolean =>
      sum(Object.values(disks.get(name) ?? {})) + adapter.bytes <=
      adapters.disk_gib * GIB;
    const isRunning = ({ name }: Service): boolean =>
      (ledger.services.get(name)?.phase ?? "deleting") !== "deleting";
    const roomy = range(1, Math.max(highest, disks.size) + 2)
      .map((generation) =>
        generation === adapters.generation
          ? own
          : withSpec(own, { adapters: { ...adapters, generation } }),
      )
      .filter((one) => has(one) || hasRoom(one));
    const service =
      [own, ...roomy].find(has) ?? roomy.find(isRunning) ?? roomy[0] ?? own;
    disks.set(service.name, {
      ...disks.get(service.name),
      [adapter.name]: adapter.bytes,
    });
    if (service !== own) {
      ledger.apply(
        record.id,
        changeTask("take a service with room for its adapter", () => ({
          service,
        })),
      );
    }
  }
}
