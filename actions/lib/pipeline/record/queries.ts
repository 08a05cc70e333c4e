// What records say about the work on them and the services that they hold.
import type { Fault } from "#base/errors.ts";
import type { Service } from "#serving/manifest/service.ts";
import { type Attempt, hasPassed } from "./attempt.ts";
import {
  type Change,
  type DeployedRecord,
  type SubmissionRecord,
  failedAttempt,
  openAttempt,
} from "./record.ts";

export function heldServices({
  serving,
  restart,
  candidate,
}: SubmissionRecord): Service[] {
  return [serving, restart, candidate].flatMap((attempt) =>
    attempt?.service && !attempt.failure && hasPassed(attempt, "render")
      ? [attempt.service]
      : [],
  );
}

/** The commit that brought about the latest attempt. */
export function lastStart({ changes }: SubmissionRecord): Change | undefined {
  return changes.findLast(({ effect }) => effect === "start");
}

export function byName(services: readonly Service[]): Map<string, Service> {
  return new Map(services.map((service) => [service.name, service]));
}

/** The services that should exist. Each has a manifest. */
export function liveServices(
  records: readonly SubmissionRecord[],
): Map<string, Service> {
  return byName(records.flatMap(heldServices));
}

export interface Work {
  record: SubmissionRecord;
  attempt: Attempt;
}

/** Oldest first. */
export function openWork(records: readonly SubmissionRecord[]): Work[] {
  const keyOf = ({ record, attempt }: Work): string =>
    `${attempt.started_at} ${record.id}`;
  return records
    .flatMap((record) => {
      const attempt = openAttempt(record);
      return attempt ? [{ record, attempt }] : [];
    })
    .toSorted((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1));
}

/** Whose fault it is that one of these has failed. A platform fault comes before any other. */
export function faultAmong(
  records: readonly SubmissionRecord[],
): Fault | undefined {
  const faults = records.map((record) => failedAttempt(record)?.failure?.fault);
  return faults.includes("platform") ? "platform" : faults.find(Boolean);
}

export function deployedAmong(
  records: readonly SubmissionRecord[],
): DeployedRecord[] {
  return records.filter((record) => record.status === "deployed");
}
