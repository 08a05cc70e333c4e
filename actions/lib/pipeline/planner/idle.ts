// Decides when a version gives up its GPUs for lack of requests, and when it gets them back.

import type { Settings } from "#spec/settings/schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { sleep } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { passedNamed } from "../record/named.ts";
import {
  type SubmissionRecord,
  hasFailedToWake,
  isDeployed,
  openAttempt,
} from "../record/record.ts";
import { sharingVersions } from "./blends.ts";
import { resumption } from "./come-back.ts";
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
  const minutes = idleMinutesOf(record.main.submission, settings);
  return minutes === 0 && record.woken_at
    ? settings.policy.wake_minutes
    : minutes;
}

/** Gives the minutes that a version may go without a request. */
export function idleLimits(
  repo: Omit<RepoState, "services">,
): (record: SubmissionRecord) => number {
  const sharing = sharingVersions(repo);
  return (record) =>
    sharing.has(record.id) ? Infinity : ownLimitOf(record, repo.settings);
}

/** True while the version has a task or awaits its score, and so must not go idle. A move that queues for GPUs does not count, or it could keep the version from freeing the very GPUs that it needs. */
export function isBeingMeasured(
  record: SubmissionRecord,
  settings: Settings,
): boolean {
  const open = openAttempt(record);
  const isQueued = isDeployed(record) && open?.todo[0] === "render";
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

/** An idle version that is moving to another service is on its way back already. */
export function canWake(record: SubmissionRecord): boolean {
  return (
    (record.wish === "sleep" || hasFailedToWake(record)) &&
    openAttempt(record) === undefined
  );
}

/** Wakes these targets and the versions that a blend or a canary needs, and stops the measured versions whose limit is 0. */
export function wakeAndSleep(
  ledger: Ledger,
  { files, settings }: Pick<RepoState, "files" | "settings">,
  targets: readonly string[],
): void {
  const { records } = ledger;
  const sharing = sharingVersions({ files, records });
  const asked = new Set(
    targets.map((target) => passedNamed(records, target).id),
  );
  for (const record of records) {
    const { id, wish } = record;
    if (
      (asked.has(id) || (wish === "sleep" && sharing.has(id))) &&
      canWake(record)
    ) {
      ledger.apply(id, resumption(record, ledger));
    } else if (
      isDeployed(record) &&
      !sharing.has(id) &&
      ownLimitOf(record, settings) === 0 &&
      !isBeingMeasured(record, settings)
    ) {
      ledger.apply(id, sleep(ledger.stamp.at));
    }
  }
}
