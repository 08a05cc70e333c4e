// Queries over records: their unfinished work, and the services that they hold.
import { sortBy } from "es-toolkit";
import type { Fault } from "#base/errors.ts";
import type { Service } from "#serving/manifest/service.ts";
import { type Attempt, hasPassed } from "./attempt.ts";
import {
  type Change,
  type DeployedRecord,
  type SubmissionRecord,
  failedAttempt,
  mainAttempt,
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

/** The commit that started the latest attempt. */
export function lastStart({ changes }: SubmissionRecord): Change | undefined {
  return changes.findLast(({ effect }) => effect === "start");
}

/** Each service with the most replicas that it is listed with. */
export function byName(services: readonly Service[]): Map<string, Service> {
  const largest = new Map<string, Service>();
  for (const service of services) {
    if (!covers(largest, service)) {
      largest.set(service.name, service);
    }
  }
  return largest;
}

/** True if `services` has this one, with at least as many replicas. */
export function covers(
  services: ReadonlyMap<string, Service>,
  { name, replicas }: Service,
): boolean {
  return (services.get(name)?.replicas ?? 0) >= replicas;
}

/** The services that should exist. Each has a manifest. */
export function liveServices(
  records: readonly SubmissionRecord[],
): Map<string, Service> {
  return byName(records.flatMap(heldServices));
}

/** The services that serve no version any more, but keep their manifests until their open replies have ended. */
export function drainingServices(
  records: readonly SubmissionRecord[],
): Map<string, Service & { url: string }> {
  return new Map(
    records.flatMap(({ leaving, draining }) =>
      leaving.flatMap((service) =>
        service.name === draining?.service
          ? [[service.name, { ...service, url: draining.url }] as const]
          : [],
      ),
    ),
  );
}

export interface Work {
  record: SubmissionRecord;
  attempt: Attempt;
}

/** The attempts that have stages left to do, oldest first. */
export function openWork(records: readonly SubmissionRecord[]): Work[] {
  const work = records.flatMap((record) => {
    const attempt = openAttempt(record);
    return attempt ? [{ record, attempt }] : [];
  });
  return sortBy(work, [
    ({ record, attempt }) => `${attempt.started_at} ${record.id}`,
  ]);
}

/** The kind of fault among the failed records, if any. A platform fault takes precedence. */
export function faultAmong(
  records: readonly SubmissionRecord[],
): Fault | undefined {
  const faults = records.map(
    (record) => (failedAttempt(record) ?? record.restore)?.failure?.fault,
  );
  return faults.includes("platform") ? "platform" : faults.find(Boolean);
}

/** Of one file's versions: the one that serves, or else the one that was started last. */
export function latestServing(
  records: readonly SubmissionRecord[],
): SubmissionRecord | undefined {
  return sortBy(records, [
    ({ deployed_at }) => deployed_at !== undefined,
    (record) => mainAttempt(record).started_at,
  ]).at(-1);
}

export function deployedAmong(
  records: readonly SubmissionRecord[],
): DeployedRecord[] {
  return records.filter((record) => record.status === "deployed");
}
