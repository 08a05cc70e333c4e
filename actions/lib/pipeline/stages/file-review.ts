// Reads from a plan what a merge does to one file.

import type { Problem, Problems } from "#base/documents/problem.ts";
import { locateField } from "#base/documents/read-document.ts";
import { AccessError, explain } from "#base/errors.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import { blendsOf } from "../planner/blends.ts";
import { type Waiting, gpuBudgetError } from "../planner/gpu-queue.ts";
import { holdersOf } from "../planner/holders.ts";
import type { Plan } from "../planner/planner.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  mainAttempt,
} from "../record/record.ts";
import type { Forecast } from "./forecast.ts";

export interface FileReview extends Problems {
  file: string;
  action:
    | "deploy"
    | "replace"
    | "route"
    | "keep"
    | "scale"
    | "wake"
    | "pause"
    | "teardown"
    | "refuse"
    | "ignore"
    | "unchecked";
  /** Provisional: another merge may take this version number first. */
  id?: string;
  /** The versions that would stop, each with the other versions that would keep its service running. */
  stops: { id: string; service_stays_for: string[] }[];
  /** Why the file could not be checked. */
  obstacle?: string;
  forecast?: Forecast;
  /** For `scale`: the version's replicas after the merge. */
  replicas?: number;
  /** For `scale` and `wake`, if the GPUs are not free. */
  waiting?: Waiting;
}

export function problemAt(
  { text }: ManagedFile,
  field: string | undefined,
  message: string,
): Problem {
  return {
    ...locateField(text, [field ?? "model_repo", "model_repo"]),
    message,
  };
}

export function reviewError(
  base: FileReview,
  file: ManagedFile,
  error: unknown,
  lacksHubToken: boolean,
): FileReview {
  const { fault, message, fix, field } = explain(error);
  if (fault === "platform") {
    return { ...base, action: "unchecked", obstacle: `${message} ${fix}` };
  }
  if (lacksHubToken && error instanceof AccessError) {
    const obstacle = `A fork's pull request has no token for the Hub. ${message}`;
    return { ...base, action: "unchecked", obstacle };
  }
  const errors = [problemAt(file, field, `${message} ${fix}`)];
  return { ...base, action: "refuse", errors };
}

export function reviewBlend(
  base: FileReview,
  file: ManagedFile,
  { records }: Plan,
): FileReview {
  const [blend] = blendsOf({ files: [file], records });
  if (blend === undefined) {
    return { ...base, action: "pause" };
  }
  // The merge wakes the members that are idle.
  const missing = blend.missing.filter(
    (member) =>
      !records.some(
        ({ id, restart }) => id === member && restart && !restart.failure,
      ),
  );
  const message = `${missing.join(", ")} must be deployed before it can be blended; paddock status lists the ids`;
  return missing.length === 0
    ? { ...base, id: blend.id }
    : {
        ...base,
        action: "refuse",
        errors: [problemAt(file, "members", message)],
      };
}

/** The error message if the version can never fit the GPU budget, or is blocked by its predecessor. */
export function budgetRefusal(
  { records, queue }: Plan,
  id: string,
  service: Service,
): string | undefined {
  const record = records.find((one) => one.id === id);
  const waiting = queue.get(id);
  const refusal = waiting?.isStuck
    ? gpuBudgetError(service, waiting.blockedBy)
    : record && latestAttempt(record).failure;
  return refusal && `${refusal.message} ${refusal.fix}`;
}

/** An edit that starts no new service. */
export function reviewInPlace(
  base: Omit<FileReview, "action">,
  record: SubmissionRecord,
  { entries, queue }: Plan,
): FileReview {
  const has = (type: string): boolean =>
    entries.some(({ id, event }) => id === record.id && event.type === type);
  const waiting = queue.get(record.id);
  if (has("resumed")) {
    return { ...base, action: "wake", waiting };
  }
  if (has("scaled")) {
    const { replicas } = latestAttempt(record).submission.serving;
    return { ...base, action: "scale", replicas, waiting };
  }
  return { ...base, action: has("stopped") ? "pause" : "keep" };
}

export function stopsOf(path: string, planned: Plan): FileReview["stops"] {
  const stopped = new Set(
    planned.entries
      .filter(({ event }) => event.type === "stopped")
      .map(({ id }) => id),
  );
  const holders = holdersOf(planned.records);
  return planned.records
    .filter(({ id, file }) => file === path && stopped.has(id))
    .map((record) => ({
      id: record.id,
      service_stays_for:
        holders.get(mainAttempt(record).service?.name ?? "")?.ids ?? [],
    }));
}
