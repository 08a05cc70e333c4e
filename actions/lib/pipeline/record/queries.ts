// Queries over records: their tasks, and the services that they need.
import { sortBy } from "es-toolkit";
import type { Fault } from "#base/errors.ts";
import type { Service } from "#serving/manifest/service.ts";
import { type Attempt, hasPassed } from "./attempt.ts";
import {
  type Change,
  type DeployedRecord,
  type SubmissionRecord,
  failedAttempt,
  isDeployed,
  liveAttempts,
  openAttempt,
} from "./record.ts";

export interface Demand {
  /** With the most replicas that one of the attempts has been given. */
  service: Service;
  ids: string[];
  attempts: Attempt[];
}

/** The services that should exist, by name: those of the attempts that have been given GPUs, and have not failed to start. */
export function demandOf(
  records: readonly SubmissionRecord[],
): Map<string, Demand> {
  const demand = new Map<string, Demand>();
  for (const record of records) {
    for (const attempt of liveAttempts(record)) {
      const { service, failure, endpoint } = attempt;
      if (service && hasPassed(attempt, "render") && (!failure || endpoint)) {
        const entry = demand.get(service.name) ?? {
          service,
          ids: [],
          attempts: [],
        };
        entry.service =
          service.replicas > entry.service.replicas ? service : entry.service;
        entry.ids.push(...(entry.ids.at(-1) === record.id ? [] : [record.id]));
        entry.attempts.push(attempt);
        demand.set(service.name, entry);
      }
    }
  }
  return demand;
}

/** The commit that started the latest attempt. */
export function lastStart({ changes }: SubmissionRecord): Change | undefined {
  return changes.findLast(({ effect }) => effect === "start");
}

export interface Task {
  record: SubmissionRecord;
  attempt: Attempt;
}

/** Each version's next task, oldest first. */
export function tasksOf(records: readonly SubmissionRecord[]): Task[] {
  const tasks = records.flatMap((record) => {
    const attempt = openAttempt(record);
    return attempt ? [{ record, attempt }] : [];
  });
  return sortBy(tasks, [
    ({ record, attempt }) => `${attempt.started_at} ${record.id}`,
  ]);
}

/** The kind of fault among the failed records, if any. A platform fault takes precedence. */
export function faultAmong(
  records: readonly SubmissionRecord[],
): Fault | undefined {
  const faults = records.map((record) => failedAttempt(record)?.failure?.fault);
  return faults.includes("platform") ? "platform" : faults.find(Boolean);
}

/** Of one file's versions: the one with the id `preferred`, or else the one that serves, or else the one that was started last. */
export function latestServing(
  records: readonly SubmissionRecord[],
  preferred?: string,
): SubmissionRecord | undefined {
  return sortBy(records, [
    ({ id }) => id === preferred,
    ({ deployed_at }) => deployed_at !== undefined,
    ({ main }) => main.started_at,
  ]).at(-1);
}

export function deployedAmong(
  records: readonly SubmissionRecord[],
): DeployedRecord[] {
  return records.filter(isDeployed);
}

/** The submission file's path, which for a preview is the one in its pull request. */
export function submittedFileOf({ preview, file }: SubmissionRecord): string {
  return preview?.path ?? file;
}
