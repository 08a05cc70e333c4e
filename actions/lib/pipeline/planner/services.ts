// Brings each service's record in line with the versions that use it, and counts their GPU hours.

import { isEqual, mapValues, maxBy, union } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { HOUR_MS } from "#base/units.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { change } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { type Demand, demandOf, deployedAmong } from "../record/queries.ts";
import { type SubmissionRecord, isDeployed, isIdle } from "../record/record.ts";
import {
  type ServiceRecord,
  type Services,
  heldReplicas,
} from "../record/service-record.ts";
import { disksOf } from "./adapter-disks.ts";
import type { PendingEvent } from "./planner.ts";

/** A drain waits this many times gateway.poll_s for every gateway to read the new routing, since the reading itself takes time. */
const POLL_FACTOR = 1.2;

/** When every gateway has read the routing that no longer leads to the service. Infinity until that is published. */
export function unroutedMs(
  { drain }: ServiceRecord,
  { gateway }: Settings,
): number {
  return drain?.published_at
    ? Date.parse(drain.published_at) + gateway.poll_s * 1000 * POLL_FACTOR
    : Infinity;
}

/** Starts the time of the drains that these records have, now that their routing is published. */
export function publishedEvents(
  services: Services,
  published_at: string,
): PendingEvent[] {
  return [...services].flatMap(([service, { drain }]) => {
    const apply = (now: ServiceRecord): ServiceRecord =>
      drain && now.drain?.since === drain.since
        ? { ...now, drain: { ...drain, published_at } }
        : now;
    return drain && !drain.published_at
      ? { service, event: { name: "note the published routing", apply } }
      : [];
  });
}

/** The GPUs that each version on a service is charged for. They have equal shares. */
export function gpuShareOf(service: ServiceRecord): number {
  const gpus = gpusHeldBy({ ...service.spec, replicas: heldReplicas(service) });
  return gpus / Object.keys(service.gpu_hours).length;
}

export function withHoursUntil(
  service: ServiceRecord,
  at: string,
): ServiceRecord {
  const hours =
    (gpuShareOf(service) *
      Math.max(0, Date.parse(at) - Date.parse(service.counted_at))) /
    HOUR_MS;
  return {
    ...service,
    gpu_hours: mapValues(service.gpu_hours, (before) => before + hours),
    counted_at: at,
  };
}

/** A service has a range if one of its versions has. That gives each version at least what it asks for. */
function scalingOf({ attempts }: Demand): Service["scaling"] {
  const all = attempts.flatMap(({ service }) => service ?? []);
  const targets = all.flatMap(({ scaling }) => scaling?.target ?? []);
  const mins = all.map(({ scaling, replicas }) => scaling?.min ?? replicas);
  return targets.length > 0
    ? { min: Math.max(...mins), target: Math.min(...targets) }
    : undefined;
}

/** The state that a service should have, given the versions that need it and those whose names have just left it. */
function nextState(
  old: ServiceRecord,
  demand: Demand | undefined,
  drain: ServiceRecord["drain"],
): ServiceRecord {
  if (demand === undefined) {
    const drains = drain !== undefined && old.phase !== "deleting";
    return drains
      ? { ...old, phase: "draining", drain }
      : { ...old, phase: "deleting", ready: 0, drain: undefined };
  }
  const { replicas } = demand.service;
  const scaling = scalingOf(demand);
  const isSame =
    replicas === old.spec.replicas && isEqual(scaling, old.spec.scaling);
  const up = maxBy(
    demand.attempts.filter(({ endpoint }) => endpoint),
    ({ service }) => service?.replicas ?? 0,
  );
  const ready = Math.max(
    up?.service?.replicas ?? 0,
    Math.min(old.ready, replicas),
  );
  return {
    ...old,
    phase: ready > 0 ? "ready" : "starting",
    spec: isSame ? old.spec : { ...old.spec, replicas, scaling },
    held: Math.max(old.held, replicas),
    ready,
    endpoint:
      up?.adapter && up.endpoint
        ? { ...up.endpoint, model: old.spec.name }
        : (up?.endpoint ?? old.endpoint),
    drain,
  };
}

/** Opens an account for each of `ids`, and adds the hours of every other account to its version's record. */
function withUsers(
  ledger: Ledger,
  service: ServiceRecord,
  ids: readonly string[],
): ServiceRecord {
  const { gpu_hours: hours, use } = service;
  for (const id of Object.keys(hours).filter(
    (one) => !ids.includes(one) && ledger.find(one),
  )) {
    const leave = change("free GPUs", ({ gpu_hours = 0, used_at, main }) => ({
      gpu_hours: gpu_hours + (hours[id] ?? 0),
      used_at: main.adapter ? used_at : (use?.used_at ?? used_at),
    }));
    ledger.apply(id, leave);
  }
  return {
    ...service,
    gpu_hours: Object.fromEntries(ids.map((id) => [id, hours[id] ?? 0])),
  };
}

/** `before` has the versions as they were before this plan. */
export function planServices(
  ledger: Ledger,
  before: readonly SubmissionRecord[],
  settings: Settings,
): void {
  const { at, run } = ledger.stamp;
  const { records, services } = ledger;
  const demand = demandOf(records);
  const routed = groupBy(
    deployedAmong(before),
    ({ main }) => main.service.name,
  );
  const disks = disksOf(ledger);
  const namedFiles = new Set(
    records.flatMap(({ reason, file }) => (reason ? [] : file)),
  );
  const drainSeconds = settings.gateway.drain_s ?? settings.gateway.timeout_s;

  /**
   * The versions whose open replies must end before this service is deleted: those that were replaced, and those that went idle
   * after taking traffic, since gateways may not know that yet. Removing, pausing or retiring a version frees its GPUs at once.
   */
  const drainOf = (old: ServiceRecord): ServiceRecord["drain"] => {
    const hasMoved = (id: string): boolean => {
      const record = ledger.find(id);
      return (
        record !== undefined &&
        namedFiles.has(record.file) &&
        !(isDeployed(record) && record.main.service.name === old.spec.name) &&
        (record.wish !== "sleep" ||
          (old.use ?? old.adapters ?? old.spec.scaling) !== undefined)
      );
    };
    const isOver =
      unroutedMs(old, settings) + drainSeconds * 1000 <= Date.parse(at);
    const earlier = isOver ? [] : (old.drain?.ids.filter(hasMoved) ?? []);
    const { name } = old.spec;
    const isIdleHere = (record: SubmissionRecord): boolean =>
      isIdle(record) && record.main.service?.name === name;
    const idle =
      old.adapters && old.phase === "ready"
        ? before
            .filter(isIdleHere)
            .filter(
              ({ id }) => !demand.has(name) || !isIdleHere(ledger.get(id)),
            )
        : [];
    const moved = [...(routed.get(name) ?? []), ...idle]
      .map(({ id }) => id)
      .filter(hasMoved);
    if (moved.length > 0) {
      return { ids: union(earlier, moved), since: at };
    }
    return earlier.length > 0 ? old.drain : undefined;
  };

  for (const name of union([...services.keys()], [...demand.keys()])) {
    const wanted = demand.get(name);
    let old = services.get(name);
    if (old?.held === 0) {
      withUsers(ledger, old, []);
      services.delete(name);
      old = undefined;
    }
    old ??= wanted && {
      phase: "starting",
      spec: wanted.service,
      held: 0,
      ready: 0,
      gpu_hours: {},
      counted_at: at,
    };
    if (old === undefined) {
      continue;
    }
    const next = nextState(old, wanted, drainOf(old));
    const users = wanted?.ids ?? Object.keys(old.gpu_hours);
    const adapters = disks.get(name);
    const hasChanged =
      !isEqual(adapters, old.adapters) ||
      (["phase", "spec", "held", "ready", "drain"] as const).some(
        (key) => next[key] !== old[key],
      ) ||
      !isEqual(users.toSorted(), Object.keys(old.gpu_hours).toSorted());
    if (hasChanged) {
      const { gpu_hours, counted_at } = withUsers(
        ledger,
        withHoursUntil(old, at),
        users,
      );
      services.set(name, {
        ...next,
        adapters,
        gpu_hours,
        counted_at,
        changed_by: run,
      });
      ledger.entries.push({
        id: name,
        name: next.phase === old.phase ? "update" : next.phase,
      });
    }
  }
}
