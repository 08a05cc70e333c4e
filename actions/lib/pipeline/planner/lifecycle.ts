// Starts and stops versions, so that the records come to say what the files do.

import { digestOf } from "#base/digest.ts";
import { formatScore } from "#base/format.ts";
import { DAY_MS, MINUTE_MS } from "#base/units.ts";
import { isBelowMinimum } from "#serving/score/result.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { Attempt } from "../record/attempt.ts";
import { retire, tearDown } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { deployedAmong } from "../record/queries.ts";
import {
  type SubmissionRecord,
  failedAttempt,
  latestAttempt,
  mainAttempt,
  openAttempt,
} from "../record/record.ts";
import { type Assignment, livingByFile } from "./assign-versions.ts";
import { versionsAmong } from "./previews.ts";

function differ(a: unknown, b: unknown): boolean {
  return digestOf(a) !== digestOf(b);
}

/** Brings the version that a file means into line with that file. */
export function followFile(
  ledger: Ledger,
  { id, file, submission, asked }: Assignment,
): void {
  const record = ledger.get(id);
  const latest = latestAttempt(record);
  const stopped = record.reason;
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
    if (stopped !== "paused" && stopped !== "retired") {
      ledger.apply(
        id,
        { type: "stopped", stop: { status: "inactive", reason: "paused" } },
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
    !differ(mainAttempt(record).submission.serving, submission.serving)
  ) {
    ledger.apply(id, { type: "moveCancelled" }, "start");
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
    const failed = failedAttempt(record);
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
  const incumbent = isOnItsWay
    ? latestBy(versions, (record) => record.deployed_at)
    : current;
  for (const record of versions.filter(({ reason }) => reason !== "retired")) {
    if (record !== current && record !== incumbent) {
      ledger.apply(record.id, tearDown("replaced"), "stop");
    } else if (record !== current && record.candidate) {
      ledger.apply(record.id, { type: "moveCancelled" });
    }
  }
  if (incumbent?.status === "displaced" && !openAttempt(current)) {
    ledger.apply(incumbent.id, { type: "resumed" });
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
      ledger.apply(id, tearDown("removed"), "stop");
    }
  }
}

/** Retires what is too old for the operator's policy, or scores too low. */
export function enforcePolicy(ledger: Ledger, settings: Settings): void {
  const { max_age_days = Infinity, min_family_friendly_score } =
    settings.policy;
  const { at } = ledger.stamp;
  const oldest = Date.parse(at) - max_age_days * DAY_MS;
  for (const record of deployedAmong(ledger.records)) {
    const { id, score, serving, deployed_at } = record;
    if (serving.submission.pinned || openAttempt(record)) {
      continue;
    }
    if (score && isBelowMinimum(score, settings)) {
      const why = `Its family-friendly score is ${formatScore(score.score, score.standard_error)}, and the operator's minimum is ${min_family_friendly_score}.`;
      ledger.apply(id, retire(why, at));
    } else if (Date.parse(deployed_at) < oldest) {
      ledger.apply(
        id,
        retire("The version reached the operator's maximum age.", at),
      );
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
      ledger.apply(record.id, tearDown("retired"));
    }
  }
}
