import { digestOf } from "#base/digest.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import type { RecordEvent } from "../record/events.ts";
import { Ledger, type LedgerEntry } from "../record/ledger.ts";
import { heldServices, liveServices } from "../record/queries.ts";
import {
  type SubmissionRecord,
  isStopped,
  openAttempt,
} from "../record/record.ts";
import { type Step, nextStep } from "../record/steps.ts";
import {
  type Assignment,
  assignVersions,
  refuseDuplicates,
} from "./assign-versions.ts";
import { claimWork, endClaims } from "./claims.ts";
import { type Waiting, reserveGpus } from "./gpu-queue.ts";
import {
  endGrace,
  endSuperseded,
  enforcePolicy,
  followFile,
  retryFailures,
} from "./lifecycle.ts";
import { type PreviewRequest, admitPreviews, endPreviews } from "./previews.ts";
import type { Request } from "./request.ts";

const MOST_UNCONFIRMED_TEARDOWNS = 5;

/** What a branch tip holds. */
export interface RepoState {
  settings: Settings;
  files: readonly ManagedFile[];
  records: readonly SubmissionRecord[];
}

/** Something that happened. A step's result counts only while that step is still wanted of this run. */
export interface PendingEvent {
  id: string;
  event: RecordEvent;
  step?: Step;
}

export interface PlanOptions {
  events?: readonly PendingEvent[];
  /** Claims what is free, and retries what the platform failed. */
  takesWork?: boolean;
  /** Runs whose claims are void. This one may be among them. */
  finishedRuns?: ReadonlySet<string>;
  request?: Request;
  preview?: PreviewRequest;
  confirmed?: boolean;
}

export interface Plan extends RepoState {
  entries: LedgerEntry[];
  assignments: Assignment[];
  queue: Map<string, Waiting>;
  /** The services that would go, where they are too many. No file is followed until someone confirms. */
  unconfirmed: string[];
  /** The services that the policy would retire, where they are too many to go unconfirmed. */
  overdue: string[];
}

export function needsConfirmation(teardowns: number, live: number): boolean {
  return teardowns > MOST_UNCONFIRMED_TEARDOWNS && teardowns > live / 2;
}

/** The step that a run may do for a record now. */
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

/** The services that go with nothing in their place. */
function lostServices(before: Ledger, after: Ledger): string[] {
  const kept = liveServices(after.records);
  const goingOn = new Set(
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
        !goingOn.has(after.get(id).file);
      return isLost ? heldServices(before.get(id)).map(({ name }) => name) : [];
    });
  return [...new Set(names)].filter((name) => !kept.has(name));
}

/** A service that another version holds is not leaving. */
function releaseShared(ledger: Ledger): void {
  const live = liveServices(ledger.records);
  for (const { id, leaving } of ledger.records) {
    for (const { name } of leaving.filter((service) =>
      live.has(service.name),
    )) {
      ledger.apply(id, { type: "released", service: name });
    }
  }
}

/** Compares the files with the records, and gives the records as they should be. It is pure. */
export function plan(
  repo: RepoState,
  stamp: Ledger["stamp"],
  options: PlanOptions = {},
): Plan {
  const { settings } = repo;
  const informed = new Ledger(repo.records, stamp);
  for (const { id, event, step } of options.events ?? []) {
    if (
      step === undefined ||
      isSameStep(step, claimedStep(informed.get(id), stamp.run))
    ) {
      informed.apply(id, event);
    }
  }

  if (options.preview) {
    admitPreviews(informed, options.preview, settings.preview.minutes);
  }

  const files = refuseDuplicates(repo.files, repo.records);
  const followed = informed.copy();
  const assignments = assignVersions(followed, files, options.request);
  for (const assignment of assignments) {
    followFile(followed, assignment);
  }
  if (options.takesWork) {
    retryFailures(followed, settings);
  }
  const paths = new Set(
    files.flatMap(({ path, blend }) => (blend ? [] : path)),
  );
  endSuperseded(followed, paths, assignments);

  const unconfirmedIn = (before: Ledger, after: Ledger): string[] => {
    const lost = lostServices(before, after);
    return !options.confirmed &&
      needsConfirmation(lost.length, liveServices(before.records).size)
      ? lost
      : [];
  };
  const unconfirmed = unconfirmedIn(informed, followed);
  const isHalted = unconfirmed.length > 0;
  const current = isHalted ? informed : followed;
  // No file causes a retirement, so too many of those hold up nothing else.
  const aged = current.copy();
  enforcePolicy(aged, settings);
  const overdue = unconfirmedIn(current, aged);
  const ledger = overdue.length > 0 ? current : aged;
  endGrace(ledger, settings);
  endClaims(ledger, settings, options.finishedRuns ?? new Set());
  if (!isHalted) {
    // A successor that has just failed brings its predecessor back.
    endSuperseded(ledger, paths, assignments);
  }
  endPreviews(ledger);
  const queue = reserveGpus(ledger, settings);
  // One that can never fit has just failed.
  endPreviews(ledger);
  releaseShared(ledger);
  claimWork(ledger, settings, !isHalted && options.takesWork === true);
  return {
    settings,
    files,
    records: ledger.records,
    entries: ledger.entries,
    assignments,
    queue,
    unconfirmed,
    overdue,
  };
}
