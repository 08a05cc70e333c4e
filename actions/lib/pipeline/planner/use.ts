// Turns readings of the services' counters into events: a note of use, or the end of an idle version.

import { isEqual } from "es-toolkit";
import { MINUTE_MS } from "#base/units.ts";
import type { Reading } from "#serving/replies/counters.ts";
import { hasPassed } from "../record/attempt.ts";
import { deployedAmong, openWork } from "../record/queries.ts";
import type { DeployedRecord, Use } from "../record/record.ts";
import { idleLimits, isBeingMeasured } from "./idle.ts";
import type { PendingEvent, RepoState } from "./planner.ts";
import { awaitsScore } from "./scoring.ts";

/** The deployed versions whose counters are read. */
export function watchedAmong(repo: RepoState): DeployedRecord[] {
  const limitOf = idleLimits(repo);
  return deployedAmong(repo.records).filter((record) => limitOf(record) > 0);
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

function noteOf({ id, use }: DeployedRecord, value: Use): PendingEvent[] {
  return isEqual(use, value)
    ? []
    : [{ id, event: { type: "noted", field: "use", value } }];
}

/** The services to which Paddock itself may be sending requests. */
function probedServices({
  records,
  settings,
}: RepoState): Set<string | undefined> {
  return new Set([
    ...openWork(records).flatMap(({ attempt }) =>
      hasPassed(attempt, "render") ? attempt.service?.name : [],
    ),
    ...records.flatMap((record) =>
      awaitsScore(record, settings) ? record.serving?.service.name : [],
    ),
  ]);
}

/** `readings` are by service, and lack the services whose counters could not be read. Those never go idle. */
export function useEvents(
  repo: RepoState,
  readings: ReadonlyMap<string, Reading | undefined>,
): PendingEvent[] {
  const limitOf = idleLimits(repo);
  const probed = probedServices(repo);
  return watchedAmong(repo).flatMap((record): PendingEvent[] => {
    const { name } = record.serving.service;
    const reading = readings.get(name);
    if (reading === undefined || probed.has(name)) {
      return [];
    }
    const use = afterReading(record.use, reading);
    const { at } = reading;
    const quietMs = Date.parse(at) - Date.parse(use.quiet_since ?? at);
    return quietMs >= limitOf(record) * MINUTE_MS &&
      !isBeingMeasured(record, repo.settings)
      ? [{ id: record.id, event: { type: "slept", at } }]
      : noteOf(record, use);
  });
}

/** Between the two readings, Paddock sent its own requests to the service. That time counts neither as use nor as quiet. */
export function probeEvents(
  repo: RepoState,
  service: string,
  before: Reading | undefined,
  { counters, at }: Reading,
): PendingEvent[] {
  return watchedAmong(repo)
    .filter(({ serving }) => serving.service.name === service)
    .flatMap((record) => {
      const use = before && afterReading(record.use, before);
      const quietMs = before
        ? Date.parse(before.at) - Date.parse(use?.quiet_since ?? before.at)
        : 0;
      const quiet_since = new Date(Date.parse(at) - quietMs).toISOString();
      return noteOf(record, { ...(use ?? record.use), counters, quiet_since });
    });
}
