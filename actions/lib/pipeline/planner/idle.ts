// Decides when a version gives up its GPUs for lack of requests, and when it gets them back.

import type { Settings } from "#spec/settings/schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { stageOf } from "../record/attempt.ts";
import type { Ledger } from "../record/ledger.ts";
import { passedNamed } from "../record/named.ts";
import {
  type SubmissionRecord,
  hasFailedToWake,
  mainAttempt,
  openAttempt,
} from "../record/record.ts";
import type { RepoState } from "./planner.ts";
import { awaitsScore } from "./scoring.ts";

/** Infinity if the submission never goes idle. */
export function idleMinutesOf(
  { idle_minutes, pinned }: Pick<ModelSubmission, "idle_minutes" | "pinned">,
  { policy }: Settings,
): number {
  return idle_minutes ?? (pinned ? undefined : policy.idle_minutes) ?? Infinity;
}

function ownLimitOf(record: SubmissionRecord, settings: Settings): number {
  const minutes = idleMinutesOf(mainAttempt(record).submission, settings);
  return minutes === 0 && record.is_woken
    ? settings.policy.wake_minutes
    : minutes;
}

function blendMembers(files: RepoState["files"]): Set<string> {
  return new Set(
    files.flatMap(({ blend }) =>
      blend?.submission.active
        ? blend.submission.members.map(({ id }) => id)
        : [],
    ),
  );
}

/** Gives the minutes that a version may go without a request. A blend needs all its members, so they never go idle. */
export function idleLimits({
  files,
  settings,
}: Omit<RepoState, "records">): (record: SubmissionRecord) => number {
  const members = blendMembers(files);
  return (record) =>
    members.has(record.id) ? Infinity : ownLimitOf(record, settings);
}

/** A candidate that waits for GPUs does not count, since those may be its own version's. */
export function isBeingMeasured(
  record: SubmissionRecord,
  settings: Settings,
): boolean {
  const open = openAttempt(record);
  const isQueued = record.serving && open && stageOf(open) === "render";
  return (open !== undefined && !isQueued) || awaitsScore(record, settings);
}

/** True for a version that holds GPUs only until it has been measured. */
export function sleepsSoon(
  record: SubmissionRecord,
  settings: Settings,
): boolean {
  return (
    ownLimitOf(record, settings) === 0 && isBeingMeasured(record, settings)
  );
}

/** A version with an open candidate is on its way back already. */
export function canWake(record: SubmissionRecord): boolean {
  return (
    (record.status === "idle" || hasFailedToWake(record)) &&
    openAttempt(record) === undefined
  );
}

/** Wakes these targets and the members of blends, and stops the measured versions whose limit is 0. */
export function wakeAndSleep(
  ledger: Ledger,
  repo: Omit<RepoState, "records">,
  targets: readonly string[],
): void {
  const members = blendMembers(repo.files);
  const asked = new Set(
    targets.map((target) => passedNamed(ledger.records, target).id),
  );
  const limitOf = idleLimits(repo);
  for (const record of ledger.records) {
    const isWanted =
      asked.has(record.id) ||
      (record.status === "idle" && members.has(record.id));
    if (isWanted && canWake(record)) {
      ledger.apply(record.id, { type: "resumed" });
    } else if (
      record.status === "deployed" &&
      limitOf(record) === 0 &&
      !isBeingMeasured(record, repo.settings)
    ) {
      ledger.apply(record.id, { type: "slept", at: ledger.stamp.at });
    }
  }
}
