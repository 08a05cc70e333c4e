// Turns readings of the services' counters into events: a note of use, or the end of an idle version.

import { isEqual } from "es-toolkit";
import { DAY_MS, MINUTE_MS } from "#base/units.ts";
import type { Reading } from "#serving/replies/counters.ts";
import { hasPassed } from "../record/attempt.ts";
import { sleep } from "../record/events.ts";
import { deployedAmong, tasksOf } from "../record/queries.ts";
import type { ServiceRecord } from "../record/service-record.ts";
import { idleLimits, isBeingMeasured } from "./idle.ts";
import type { PendingEvent, RepoState } from "./planner.ts";
import { awaitsScore } from "./scoring.ts";

type Use = NonNullable<ServiceRecord["use"]>;

/**
 * The services whose counters are to be read. Each change costs a commit, so those on which no version can go idle
 * are read only once a day, for their last use.
 */
export function watchedServices(repo: RepoState, now: number): ServiceRecord[] {
  const limitOf = idleLimits(repo);
  const names = deployedAmong(repo.records).flatMap((record) => {
    const { name } = record.main.service;
    const limit = limitOf(record);
    const isRecent =
      now - Date.parse(repo.services.get(name)?.use?.quiet_since ?? "") <
      DAY_MS;
    // Nobody knows how many replicas a range has, so its use comes from the gateways' notes.
    const isCounted = !repo.services.get(name)?.spec.scaling;
    return isCounted && limit > 0 && (limit < Infinity || !isRecent)
      ? name
      : [];
  });
  return [...new Set(names)].flatMap((name) => repo.services.get(name) ?? []);
}

function afterReading(use: Use = {}, { counters, isBusy, at }: Reading): Use {
  const last = use.counters;
  if (!isBusy && isEqual(last, counters)) {
    return use;
  }
  const isUsed =
    isBusy ||
    (last !== undefined &&
      Object.entries(counters).some(
        ([process, work]) => work > (last[process] ?? 0),
      ));
  // A restart loses a pod's counters. That shows no use, but the time before it is no longer known to be quiet.
  return { counters, quiet_since: at, used_at: isUsed ? at : use.used_at };
}

function noteUse(
  service: string,
  useOf: (use: Use | undefined) => Use,
): PendingEvent {
  const apply = (record: ServiceRecord): ServiceRecord => {
    const use = useOf(record.use);
    return isEqual(use, record.use) ? record : { ...record, use };
  };
  return { service, event: { name: "note its counters", apply } };
}

/** `readings` are by service, and lack the services whose counters could not be read. Those never go idle. */
export function useEvents(
  repo: RepoState,
  readings: ReadonlyMap<string, Reading | undefined>,
): PendingEvent[] {
  const { records, services, settings } = repo;
  const limitOf = idleLimits(repo);
  // Paddock itself may be sending requests to these.
  const probed = new Set([
    ...tasksOf(records).flatMap(({ attempt }) =>
      hasPassed(attempt, "render") ? attempt.service?.name : [],
    ),
    ...records.flatMap((record) =>
      awaitsScore(record, settings) ? record.main.service?.name : [],
    ),
  ]);
  const readingOf = (name: string): Reading | undefined =>
    probed.has(name) ? undefined : readings.get(name);
  const sleepers = deployedAmong(records).flatMap((record) => {
    const { id, main, deployed_at, woken_at = deployed_at } = record;
    const reading = readingOf(main.service.name);
    if (reading === undefined || isBeingMeasured(record, settings)) {
      return [];
    }
    const { quiet_since = reading.at } = afterReading(
      services.get(main.service.name)?.use,
      reading,
    );
    const quietMs =
      Date.parse(reading.at) -
      Math.max(...[quiet_since, deployed_at, woken_at].map(Date.parse));
    return quietMs >= limitOf(record) * MINUTE_MS
      ? { id, event: sleep(reading.at) }
      : [];
  });
  const notes = [...readings.keys()].flatMap((name) => {
    const reading = readingOf(name);
    return reading ? noteUse(name, (use) => afterReading(use, reading)) : [];
  });
  return [...notes, ...sleepers];
}

/** Between the two readings, Paddock sent its own requests to the service. That time counts neither as use nor as quiet. */
export function probeEvent(
  service: string,
  before: Reading | undefined,
  { counters, at }: Reading,
): PendingEvent {
  return noteUse(service, (earlier) => {
    const use = before ? afterReading(earlier, before) : earlier;
    const quietMs = before
      ? Date.parse(before.at) - Date.parse(use?.quiet_since ?? before.at)
      : 0;
    return {
      ...use,
      counters,
      quiet_since: new Date(Date.parse(at) - quietMs).toISOString(),
    };
  });
}
