// Starts and stops versions, so that the records come to say what the files do.

import { digestOf } from "../digest.ts";
import type { Settings } from "../settings/schema.ts";
import { DAY_MS, MINUTE_MS } from "../units.ts";
import { livingByFile, type Assignment } from "./assign-versions.ts";
import { isDisplaced, latestAttempt, openAttempt } from "./attempts.ts";
import type { Ledger } from "./ledger.ts";
import { versionsAmong } from "./previews.ts";
import type { Attempt, SubmissionRecord } from "./record.ts";

function differ(a: unknown, b: unknown): boolean {
  return digestOf(a) !== digestOf(b);
}

/** Brings the version that a file means into line with that file. */
export function pursue(
  ledger: Ledger,
  { id, file, submission, asked }: Assignment,
): void {
  const record = ledger.get(id);
  const latest = latestAttempt(record);
  const stopped =
    "reason" in record && !isDisplaced(record) ? record.reason : undefined;
  const start = { type: "started", submission, at: ledger.stamp.at } as const;
  const servingChanged = differ(latest.submission.serving, submission.serving);
  const isEdited = differ(latest.submission, submission);

  if (
    record.file !== file ||
    differ({ ...latest.submission, serving: submission.serving }, submission)
  ) {
    ledger.apply(id, { type: "updated", file, submission });
  }
  if (!submission.active) {
    if (stopped !== "paused") {
      ledger.apply(
        id,
        { type: "stopped", status: "inactive", reason: "paused" },
        "stop",
      );
    }
  } else if (
    asked === "redeploy" ||
    (asked === "retry" && !stopped && (latest.failure ?? openAttempt(record)))
  ) {
    ledger.apply(id, start);
  } else if (stopped) {
    if (stopped !== "retired" || submission.pinned) {
      ledger.apply(id, start, "start");
    }
  } else if (
    servingChanged &&
    !differ(record.submission.serving, submission.serving)
  ) {
    ledger.apply(id, { type: "stayed" }, "start");
  } else if (servingChanged || (latest.failure && isEdited)) {
    ledger.apply(id, start, "start");
  }
}

export function willBeRetried(
  { failure, tries }: Attempt,
  { pipeline }: Settings,
): boolean {
  return failure?.fault === "platform" && tries < pipeline.tries;
}

export function retryFailures(ledger: Ledger, settings: Settings): void {
  const pauseMs = settings.pipeline.retry_minutes * MINUTE_MS;
  for (const record of versionsAmong(ledger.records)) {
    const failed = record.status === "failed" ? record : record.move;
    const restedMs =
      Date.parse(ledger.stamp.at) -
      Date.parse(record.updated?.at ?? record.created_at);
    if (
      failed &&
      willBeRetried(failed, settings) &&
      (pauseMs === 0 || restedMs >= pauseMs)
    ) {
      ledger.apply(record.id, { type: "retried" });
    }
  }
}

function latestBy(
  records: readonly SubmissionRecord[],
  timeOf: (record: SubmissionRecord) => string | undefined,
): SubmissionRecord | undefined {
  return records
    .filter(timeOf)
    .toSorted((a, b) => ((timeOf(a) ?? "") < (timeOf(b) ?? "") ? 1 : -1))[0];
}

/** Of one file's versions, the current one stays, and the last that served until that has passed. */
function settleSuccession(
  ledger: Ledger,
  versions: readonly SubmissionRecord[],
  current: SubmissionRecord,
): void {
  const isOnItsWay =
    current.status === "pending" || current.status === "failed";
  const incumbent =
    current.deployed_at === undefined && isOnItsWay
      ? latestBy(versions, (record) => record.deployed_at)
      : current;
  for (const record of versions) {
    if (record !== current && record !== incumbent) {
      ledger.apply(
        record.id,
        { type: "stopped", status: "torndown", reason: "replaced" },
        "stop",
      );
    } else if (record !== current && record.move) {
      ledger.apply(record.id, { type: "stayed" });
    }
  }
  if (incumbent && isDisplaced(incumbent) && !openAttempt(current)) {
    ledger.apply(incumbent.id, { type: "revived" });
  }
}

/** `paths` includes the files that cannot be read, whose versions stay as they are. */
export function endSuperseded(
  ledger: Ledger,
  paths: ReadonlySet<string>,
  assignments: readonly Assignment[],
): void {
  const meant = new Set(assignments.map(({ id }) => id));
  for (const [file, versions] of livingByFile(ledger)) {
    const current =
      versions.find(({ id }) => meant.has(id)) ??
      latestBy(versions, (record) => latestAttempt(record).started_at);
    if (current && paths.has(file)) {
      settleSuccession(ledger, versions, current);
      continue;
    }
    for (const { id } of versions) {
      ledger.apply(
        id,
        { type: "stopped", status: "torndown", reason: "removed" },
        "stop",
      );
    }
  }
}

export function retireOld(ledger: Ledger, { policy }: Settings): void {
  const oldest =
    Date.parse(ledger.stamp.at) - (policy.max_age_days ?? Infinity) * DAY_MS;
  for (const record of ledger.records) {
    const isOld =
      record.status === "deployed" &&
      Date.parse(record.deployed_at ?? "") < oldest;
    if (isOld && !record.submission.pinned && !openAttempt(record)) {
      const why = "It reached the operator's maximum age.";
      ledger.apply(record.id, { type: "retired", at: ledger.stamp.at, why });
    }
  }
}

/** Tears down what has been retired for long enough. Only then may gc take its weights. */
export function endGrace(ledger: Ledger, { retirement }: Settings): void {
  const oldest = Date.parse(ledger.stamp.at) - retirement.grace_days * DAY_MS;
  for (const record of ledger.records) {
    const since = record.retired?.at ?? record.updated?.at ?? "";
    if (
      record.status === "inactive" &&
      record.reason === "retired" &&
      Date.parse(since) <= oldest
    ) {
      ledger.apply(record.id, {
        type: "stopped",
        status: "torndown",
        reason: "retired",
      });
    }
  }
}
