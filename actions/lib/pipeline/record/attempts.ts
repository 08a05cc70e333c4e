// What a record says about the work on it and the services that it holds.

import type { Fault } from "../../base/errors.ts";
import type { Service } from "../../serving/manifest/service.ts";
import {
  STAGES,
  type Attempt,
  type Change,
  type Stage,
  type SubmissionRecord,
} from "./record.ts";

export function hasPassed(attempt: Attempt, stage: Stage): boolean {
  return (
    attempt.failure?.stage !== stage &&
    attempt.stages.some((done) => done.stage === stage)
  );
}

/** The first stage that an attempt has not passed. */
export function stageOf(attempt: Attempt): Stage | undefined {
  return STAGES.find((stage) => !hasPassed(attempt, stage));
}

/** The attempt at what the file asks for now. */
export function latestAttempt(record: SubmissionRecord): Attempt {
  return record.move ?? record;
}

/** The attempt that has stages left to do. */
export function openAttempt(record: SubmissionRecord): Attempt | undefined {
  if (record.status === "pending") {
    return record;
  }
  return record.move?.failure ? undefined : record.move;
}

/** Stopped to make room for what follows it, and to come back if that fails. */
export function isDisplaced(record: SubmissionRecord): boolean {
  return record.status === "inactive" && record.reason === "replaced";
}

export function heldServices(record: SubmissionRecord): Service[] {
  const isLive = record.status === "pending" || record.status === "deployed";
  return [isLive ? record : undefined, record.move].flatMap((attempt) =>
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

/** Whose fault it is that one of these has failed. The platform's goes first. */
export function faultAmong(
  records: readonly SubmissionRecord[],
): Fault | undefined {
  const faults = records
    .filter(({ status, move }) => status === "failed" || move)
    .map((record) => latestAttempt(record).failure?.fault);
  return faults.includes("platform") ? "platform" : faults.find(Boolean);
}

export function deployedAmong(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  return records.filter(({ status }) => status === "deployed");
}
