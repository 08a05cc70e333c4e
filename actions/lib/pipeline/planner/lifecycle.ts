// Starts and stops versions, so that the records match the submission files.

import { sortBy } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import { InputError } from "#base/errors.ts";
import { formatScore } from "#base/format.ts";
import { DAY_MS, MINUTE_MS } from "#base/units.ts";
import { allowedGpus, gpusHeldBy } from "#serving/manifest/service.ts";
import { isBelowMinimum } from "#serving/score/result.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Attempt } from "../record/attempt.ts";
import { retire, tearDown } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { deployedNamed } from "../record/named.ts";
import {
  type SubmissionRecord,
  failedAttempt,
  isChanging,
  latestAttempt,
  mainAttempt,
  openAttempt,
} from "../record/record.ts";
import { type Assignment, liveVersionsByFile } from "./assign-versions.ts";
import { canWake, idleMinutesOf } from "./idle.ts";
import { versionsAmong } from "./previews.ts";

function differ(a: unknown, b: unknown): boolean {
  return a !== b && digestOf(a) !== digestOf(b);
}

/** True if the submission asks for the service that the version has, with other replicas that the policy allows. */
function canScale(
  record: SubmissionRecord,
  { serving }: ModelSubmission,
  settings: Settings,
): boolean {
  const { submission, service } = mainAttempt(record);
  const { replicas } = serving;
  return (
    (record.status === "deployed" || record.status === "idle") &&
    service !== undefined &&
    replicas !== submission.serving.replicas &&
    !differ({ ...submission.serving, replicas }, serving) &&
    gpusHeldBy({ ...service, replicas }) <=
      allowedGpus(service.cluster, settings)
  );
}

/** Updates, pauses, wakes, scales or restarts a file's current version to match the file and any manual request. */
export function syncWithFile(
  ledger: Ledger,
  { id, file, submission, requestType }: Assignment,
  settings: Settings,
): void {
  const record = ledger.get(id);
  const latest = latestAttempt(record);
  const stopReason = record.reason;
  const scales =
    requestType !== "redeploy" && canScale(record, submission, settings);
  const start = {
    type: scales ? "scaled" : "started",
    submission,
    at: ledger.stamp.at,
  } as const;
  const isEdited = differ(latest.submission, submission);
  const servingChanged =
    isEdited && differ(latest.submission.serving, submission.serving);

  if (
    record.file !== file ||
    (isEdited &&
      differ({ ...latest.submission, serving: submission.serving }, submission))
  ) {
    ledger.apply(id, { type: "updated", file, submission });
  }
  if (requestType === "retry" && record.restore && !record.candidate?.claim) {
    ledger.apply(id, { type: "weightsLost", at: start.at, tries: 1 });
  }
  if (!submission.active) {
    if (stopReason !== "paused" && stopReason !== "retired") {
      ledger.apply(
        id,
        { type: "stopped", stop: { status: "inactive", reason: "paused" } },
        "stop",
      );
    }
  } else if (
    requestType === "redeploy" ||
    (requestType === "retry" &&
      !stopReason &&
      (latest.failure ??
        openAttempt({ ...record, restore: undefined, evaluating: undefined })))
  ) {
    ledger.apply(id, start);
  } else if (stopReason) {
    if (stopReason !== "retired" || submission.pinned) {
      ledger.apply(id, start, "start");
    }
  } else if (
    servingChanged &&
    !differ(mainAttempt(record).submission.serving, submission.serving)
  ) {
    ledger.apply(id, { type: "moveCancelled" }, "start");
  } else if (servingChanged || (latest.failure && isEdited)) {
    ledger.apply(id, start, "start");
  }
  if (
    record.status === "idle" &&
    canWake(ledger.get(id)) &&
    idleMinutesOf(submission, settings) >
      idleMinutesOf(record.idle_under ?? submission, settings)
  ) {
    ledger.apply(id, { type: "resumed" }, "start");
  }
}

/** Starts an evaluation of each of these deployed versions. */
export function askForEvaluations(
  ledger: Ledger,
  targets: readonly string[],
): void {
  for (const target of targets) {
    const { id, evaluating, candidate } = deployedNamed(ledger.records, target);
    if (candidate && !candidate.failure) {
      throw new InputError(`${id} is moving to another service.`, {
        fix: "Ask again once the move has ended.",
      });
    }
    if (!evaluating) {
      ledger.apply(id, { type: "evaluationAsked", at: ledger.stamp.at });
    }
  }
}

export function willBeRetried(
  { failure, tries }: Attempt,
  { pipeline }: Settings,
): boolean {
  return failure?.fault === "platform" && tries < pipeline.tries;
}

export function retryFailures(ledger: Ledger, settings: Settings): void {
  const retryDelayMs = settings.pipeline.retry_minutes * MINUTE_MS;
  for (const record of versionsAmong(ledger.records)) {
    const waitedMs =
      Date.parse(ledger.stamp.at) -
      Date.parse(record.updated?.at ?? record.created_at);
    const isDue = (attempt: Attempt | undefined): attempt is Attempt =>
      attempt !== undefined &&
      willBeRetried(attempt, settings) &&
      (retryDelayMs === 0 || waitedMs >= retryDelayMs);
    const { id, restore, candidate } = record;
    if (isDue(failedAttempt(record))) {
      ledger.apply(id, { type: "retried" });
    }
    if (isDue(restore) && !candidate?.claim) {
      const { at } = ledger.stamp;
      ledger.apply(id, { type: "weightsLost", at, tries: restore.tries + 1 });
    }
  }
}

function latestBy(
  records: readonly SubmissionRecord[],
  timeOf: (record: SubmissionRecord) => string | undefined,
): SubmissionRecord | undefined {
  return sortBy(records.filter(timeOf), [timeOf]).at(-1);
}

/** Tears down a file's old versions, but keeps the last deployed one until the current version has passed. */
function replaceOldVersions(
  ledger: Ledger,
  versions: readonly SubmissionRecord[],
  current: SubmissionRecord,
): void {
  const hasNotPassed =
    current.status === "pending" || current.status === "failed";
  const isReturning =
    current.status === "pending" && !current.candidate.evaluates;
  const incumbent = hasNotPassed
    ? latestBy(versions, (record) => record.deployed_at)
    : current;
  for (const record of versions.filter(({ reason }) => reason !== "retired")) {
    if (record !== current && record !== incumbent) {
      ledger.apply(record.id, tearDown("replaced"), "stop");
    } else if (record !== current && record.candidate) {
      ledger.apply(record.id, { type: "moveCancelled" });
    } else if (record !== current && record.evaluating && isReturning) {
      // Its claim on the weights would hold up the revert.
      ledger.apply(record.id, { type: "evaluationCancelled" });
    }
  }
  if (incumbent?.status === "displaced" && !openAttempt(current)) {
    ledger.apply(incumbent.id, { type: "resumed" });
  }
}

/** Tears down replaced and removed versions. `paths` includes invalid files, so that their versions are kept. */
export function tearDownSuperseded(
  ledger: Ledger,
  paths: ReadonlySet<string>,
  assignments: readonly Assignment[],
): void {
  const assigned = new Set(assignments.map(({ id }) => id));
  for (const [file, versions] of liveVersionsByFile(ledger)) {
    const current =
      versions.find(({ id }) => assigned.has(id)) ??
      latestBy(versions, (record) => latestAttempt(record).started_at);
    if (current && paths.has(file)) {
      replaceOldVersions(ledger, versions, current);
      continue;
    }
    for (const { id } of versions) {
      ledger.apply(id, tearDown("removed"), "stop");
    }
  }
}

/** Retires the versions that are older, or score lower, than the operator's policy allows. */
export function enforcePolicy(ledger: Ledger, settings: Settings): void {
  const { max_age_days = Infinity, min_family_friendly_score } =
    settings.policy;
  const { at } = ledger.stamp;
  const oldest = Date.parse(at) - max_age_days * DAY_MS;
  for (const record of ledger.records) {
    const { id, score, status, deployed_at } = record;
    if (
      (status !== "deployed" && status !== "idle") ||
      mainAttempt(record).submission.pinned ||
      isChanging(record)
    ) {
      continue;
    }
    if (score && isBelowMinimum(score, settings)) {
      const why = `Its family-friendly score is ${formatScore(score.score, score.standard_error)}, and the operator's minimum is ${min_family_friendly_score}.`;
      ledger.apply(id, retire(why, at));
    } else if (Date.parse(deployed_at) < oldest) {
      const why = "The version reached the operator's maximum age.";
      ledger.apply(id, retire(why, at));
    }
  }
}

/** Tears down retired versions after the grace period. Only then may gc delete their weights. */
export function tearDownRetired(
  ledger: Ledger,
  { retirement }: Settings,
): void {
  const oldest = Date.parse(ledger.stamp.at) - retirement.grace_days * DAY_MS;
  for (const record of ledger.records) {
    const since = record.retired?.at ?? record.updated?.at ?? "";
    if (
      record.status === "inactive" &&
      record.reason === "retired" &&
      Date.parse(since) <= oldest
    ) {
      ledger.apply(record.id, tearDown("retired"));
    }
  }
}
