import { digestOf } from "#base/digest.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import type { DamagedFile } from "../record/damaged.ts";
import type { RecordEvent } from "../record/events.ts";
import { Ledger, type LedgerEntry } from "../record/ledger.ts";
import { covers, heldServices, liveServices } from "../record/queries.ts";
import {
  type SubmissionRecord,
  isStopped,
  openAttempt,
} from "../record/record.ts";
import { type Step, nextStep } from "../record/steps.ts";
import {
  type Assignment,
  type KnownIds,
  assignVersions,
  confirmIds,
  refuseDuplicates,
} from "./assign-versions.ts";
import { claimWork, endClaims } from "./claims.ts";
import { updateDrains } from "./drains.ts";
import { withStoredValues } from "./former-defaults.ts";
import { type Waiting, reserveGpus } from "./gpu-queue.ts";
import { withGpuTime } from "./holders.ts";
import { wakeAndSleep } from "./idle.ts";
import {
  askForEvaluations,
  tearDownRetired,
  tearDownSuperseded,
  enforcePolicy,
  syncWithFile,
  retryFailures,
} from "./lifecycle.ts";
import { type PreviewRequest, admitPreviews, endPreviews } from "./previews.ts";
import { admitReferences, endReferences } from "./references.ts";
import { type Request, targetsOf } from "./request.ts";
import { advanceUpgrades } from "./upgrades.ts";

const MAX_UNCONFIRMED_TEARDOWNS = 5;

/** The settings, submission files and records at a branch tip. */
export interface RepoState {
  settings: Settings;
  files: readonly ManagedFile[];
  records: readonly SubmissionRecord[];
  damaged?: readonly DamagedFile[];
}

/** An event to apply. With `step`, it is ignored unless that is still the record's next step and this run's claim. */
export interface PendingEvent {
  id: string;
  event: RecordEvent;
  step?: Step;
}

export interface PlanOptions {
  events?: readonly PendingEvent[];
  /** Claim unclaimed work, and retry platform failures. */
  claimsWork?: boolean;
  /** Runs that have ended, so their claims no longer count. May include the current run. */
  finishedRuns?: ReadonlySet<string>;
  request?: Request;
  preview?: PreviewRequest;
  confirmed?: boolean;
  /** Without this, the records are taken to hold every id that was ever given. */
  knownIds?: KnownIds;
}

export interface Plan extends RepoState {
  entries: LedgerEntry[];
  assignments: Assignment[];
  queue: Map<string, Waiting>;
  /** Services in a mass teardown that needs confirmation. Until then, all file changes are ignored. */
  unconfirmed: string[];
  /** Services in a mass retirement by the operator's policy that needs confirmation. */
  unconfirmedRetirements: string[];
}

export function needsConfirmation(teardowns: number, live: number): boolean {
  return teardowns > MAX_UNCONFIRMED_TEARDOWNS && teardowns > live / 2;
}

/** The record's next step, if `run` holds the claim on it. */
export function claimedStep(
  record: SubmissionRecord | undefined,
  run: string,
): Step | undefined {
  return record && openAttempt(record)?.claim?.run === run
    ? nextStep(record)
    : undefined;
}

export function isSameStep(step: Step, other: Step | undefined): boolean {
  return other !== undefined && digestOf(step) === digestOf(other);
}

/** The services that would be torn down with no replacement. */
function lostServices(before: Ledger, after: Ledger): string[] {
  const kept = liveServices(after.records);
  const activeFiles = new Set(
    after.records
      .filter((record) => !isStopped(record))
      .map(({ file }) => file),
  );
  const names = after.entries
    .slice(before.entries.length)
    .flatMap(({ id, event }) => {
      const isLost =
        event.type === "stopped" &&
        before.has(id) &&
        !activeFiles.has(after.get(id).file);
      return isLost ? heldServices(before.get(id)).map(({ name }) => name) : [];
    });
  return [...new Set(names)].filter((name) => !kept.has(name));
}

/** Removes a service from `leaving` while another version still holds all its replicas. */
function releaseShared(ledger: Ledger): void {
  const live = liveServices(ledger.records);
  for (const { id, leaving } of ledger.records) {
    const shared = leaving.filter((service) => covers(live, service));
    for (const { name } of shared) {
      ledger.apply(id, { type: "released", service: name });
    }
  }
}

/** Compares the submission files with the records, and returns the updated records. A pure function. */
export function plan(
  repo: RepoState,
  stamp: Ledger["stamp"],
  options: PlanOptions = {},
): Plan {
  const { settings, damaged } = repo;
  const afterEvents = new Ledger(repo.records, stamp);
  for (const { id, event, step } of options.events ?? []) {
    if (
      step === undefined ||
      isSameStep(step, claimedStep(afterEvents.get(id), stamp.run))
    ) {
      afterEvents.apply(id, event);
    }
  }

  confirmIds(afterEvents, options.knownIds);
  if (options.preview) {
    admitPreviews(afterEvents, options.preview, settings.preview.minutes);
  }

  const files = refuseDuplicates(
    withStoredValues(repo.files, repo.records),
    repo.records,
  );
  const afterFiles = afterEvents.copy();
  const assignments = assignVersions(
    afterFiles,
    files,
    options.request,
    options.knownIds,
  );
  for (const assignment of assignments) {
    syncWithFile(afterFiles, assignment, settings);
  }
  if (options.claimsWork) {
    retryFailures(afterFiles, settings);
  }
  const paths = new Set(
    files.flatMap(({ path, blend }) => (blend ? [] : path)),
  );
  tearDownSuperseded(afterFiles, paths, assignments);

  const teardownsToConfirm = (before: Ledger, after: Ledger): string[] => {
    const lost = lostServices(before, after);
    return !options.confirmed &&
      needsConfirmation(lost.length, liveServices(before.records).size)
      ? lost
      : [];
  };
  const unconfirmed = teardownsToConfirm(afterEvents, afterFiles);
  const isHalted = unconfirmed.length > 0;
  const current = isHalted ? afterEvents : afterFiles;
  // Retirements do not come from file changes, so an unconfirmed mass retirement blocks nothing else.
  const afterPolicy = current.copy();
  enforcePolicy(afterPolicy, settings);
  const unconfirmedRetirements = teardownsToConfirm(current, afterPolicy);
  const ledger = unconfirmedRetirements.length > 0 ? current : afterPolicy;
  tearDownRetired(ledger, settings);
  endClaims(ledger, settings, options.finishedRuns ?? new Set());
  if (!isHalted) {
    // If a successor has just failed, resume its predecessor.
    tearDownSuperseded(ledger, paths, assignments);
  }
  endPreviews(ledger);
  askForEvaluations(ledger, targetsOf(options.request, "evaluate"));
  endReferences(ledger, settings);
  wakeAndSleep(ledger, { files, settings }, targetsOf(options.request, "wake"));
  admitReferences(ledger);
  let queue: Plan["queue"];
  // `reserveGpus` fails what can never fit. If that is a reference, its versions then join the queue.
  do {
    queue = reserveGpus(ledger, settings);
    endPreviews(ledger);
  } while (endReferences(ledger, settings));
  if (!isHalted) {
    advanceUpgrades(ledger, assignments, settings);
  }
  releaseShared(ledger);
  updateDrains(repo.records, ledger, settings);
  claimWork(ledger, settings, !isHalted && options.claimsWork === true);
  return {
    settings,
    files,
    damaged,
    records:
      ledger.entries.length > 0
        ? withGpuTime(repo.records, ledger.records, stamp.at)
        : ledger.records,
    entries: ledger.entries,
    assignments,
    queue,
    unconfirmed,
    unconfirmedRetirements,
  };
}
