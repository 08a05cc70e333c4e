// Reads from a plan what a merge does to one file.

import type { Problem, Problems } from "#base/documents/problem.ts";
import { locateField } from "#base/documents/read-document.ts";
import { AccessError, explain } from "#base/errors.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import type { Replicas } from "#spec/submission/replicas.ts";
import { blendFilesOf, blendsOf } from "../planner/blends.ts";
import { holdersOf } from "../planner/budgets.ts";
import { type Waiting, gpuBudgetError } from "../planner/gpu-queue.ts";
import type { Plan } from "../planner/planner.ts";
import { otherSideOf, percentOf } from "../planner/routes.ts";
import { ASK_FOR_EVALUATION } from "../record/events.ts";
import {
  type SubmissionRecord,
  isDeployed,
  latestAttempt,
  statusOf,
} from "../record/record.ts";
import type { Forecast } from "./forecast.ts";

export interface FileReview extends Problems {
  file: string;
  action:
    | "deploy"
    | "replace"
    | "route"
    | "keep"
    | "evaluate"
    | "scale"
    | "wake"
    | "rollback"
    | "shift"
    | "pause"
    | "teardown"
    | "refuse"
    | "ignore"
    | "unchecked";
  /** Provisional: another merge may take this version number first. */
  id?: string;
  /** The versions that would stop or stand by, each with the other versions that would keep its service running. */
  stops: { id: string; service_stays_for: string[] }[];
  /** Why the file could not be checked. */
  obstacle?: string;
  forecast?: Forecast;
  /** For `scale`: the version's replicas after the merge. */
  replicas?: Replicas;
  /** For a canary: its share of the name, and the version that takes the rest. */
  canary?: { percent: number; other_side: string };
  /** For `rollback`: the version's service is running, so the name moves at once. */
  is_warm?: boolean;
  /** The files of the blends that have this file as a member. */
  blends?: string[];
  /** For `scale`, `wake` and `rollback`, if the GPUs are not free. */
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
  const missing = blend.missing.flatMap(({ member, file: path }) =>
    records.some(
      (record) =>
        record.file === path &&
        record.deployed_at &&
        statusOf(record) === "pending",
    )
      ? []
      : member,
  );
  const message = `${missing.join(", ")} must be deployed before it can be blended; paddock status lists the names and ids`;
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

/** What an edit of a file does to the shares of names. */
export function sharesOf(
  path: string,
  record: SubmissionRecord | undefined,
  before: Plan["records"],
  planned: Plan,
): Pick<FileReview, "canary" | "blends"> {
  const side = otherSideOf(record, {
    find: (id) => planned.records.find((one) => one.id === id),
  });
  const blends = blendFilesOf({ files: planned.files, records: before }).filter(
    ({ memberFiles }) => memberFiles.includes(path),
  );
  return {
    canary: record &&
      side && { percent: percentOf(record), other_side: side.id },
    blends: blends.length > 0 ? blends.map(({ file }) => file) : undefined,
  };
}

/** An edit for which nothing is measured. `before` is the version as it is now. */
export function reviewInPlace(
  base: Omit<FileReview, "action">,
  record: SubmissionRecord,
  before: SubmissionRecord | undefined,
  { entries, queue }: Plan,
): FileReview {
  const has = (event: string): boolean =>
    entries.some(({ id, name }) => id === record.id && name === event);
  const waiting = queue.get(record.id);
  if (has("resume")) {
    return before?.wish === "sleep"
      ? { ...base, action: "wake", waiting }
      : { ...base, action: "rollback", waiting, is_warm: isDeployed(record) };
  }
  if (has("scale")) {
    const { replicas } = latestAttempt(record).submission.serving;
    return { ...base, action: "scale", replicas, waiting };
  }
  if (has("stop")) {
    return { ...base, action: "pause" };
  }
  const isShifted =
    before && percentOf(before) !== percentOf(record) && record.predecessor;
  return {
    ...base,
    action:
      isShifted || (isDeployed(record) && base.stops.length > 0)
        ? "shift"
        : has(ASK_FOR_EVALUATION.name)
          ? "evaluate"
          : "keep",
  };
}

export function stopsOf(path: string, planned: Plan): FileReview["stops"] {
  const stopped = new Set(
    planned.entries.flatMap(({ id, name }) =>
      name === "stop" || name === "stand by" ? id : [],
    ),
  );
  const holders = holdersOf(planned);
  return planned.records
    .filter(({ id, file }) => file === path && stopped.has(id))
    .map(({ id, main }) => ({
      id,
      service_stays_for: holders.get(main.service?.name ?? "")?.ids ?? [],
    }));
}
