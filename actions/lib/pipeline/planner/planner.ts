import { digestOf } from "#base/digest.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import type { DamagedFile } from "../record/damaged.ts";
import type { Event } from "../record/events.ts";
import { Ledger, type LedgerEntry, type Records } from "../record/ledger.ts";
import { type SubmissionRecord, openAttempt } from "../record/record.ts";
import type { ServiceRecord } from "../record/service-record.ts";
import { type Step, nextStep } from "../record/steps.ts";
import { placeAdapters } from "./adapter-disks.ts";
import { type KnownIds, confirmIds } from "./assign-versions.ts";
import { claimTasks, endClaims } from "./claims.ts";
import { type Waiting, reserveGpus } from "./gpu-queue.ts";
import type { PreviewRequest } from "./previews.ts";
import { planReferences } from "./references.ts";
import type { Request } from "./request.ts";
import { planServices } from "./services.ts";
import { type Wishes, planWishes } from "./wishes.ts";

/** The settings, submission files and records at a branch tip. */
export interface RepoState extends Records {
  settings: Settings;
  files: readonly ManagedFile[];
  damaged?: readonly DamagedFile[];
}

export type PendingEvent =
  /** With `step`, the event is ignored unless that is still the version's next step and this run's claim. */
  | { id: string; event: Event; step?: Step }
  | { service: string; event: Event<ServiceRecord> };

export interface PlanOptions {
  events?: readonly PendingEvent[];
  /** Claim unclaimed tasks, and retry platform failures. */
  claimsWork?: boolean;
  /** Runs that have ended, so their claims no longer count. May include the current run. */
  finishedRuns?: ReadonlySet<string>;
  request?: Request;
  preview?: PreviewRequest;
  confirmed?: boolean;
  /** Without this, the records are taken to hold every id that was ever given. */
  knownIds?: KnownIds;
}

export interface Plan extends RepoState, Omit<Wishes, "ledger"> {
  entries: LedgerEntry[];
  queue: Map<string, Waiting>;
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

/** Applies what jobs have done and seen. */
function takeIn(
  ledger: Ledger,
  settings: Settings,
  options: PlanOptions,
): void {
  for (const pending of options.events ?? []) {
    if ("service" in pending) {
      ledger.applyToService(pending.service, pending.event);
    } else if (
      !pending.step ||
      isSameStep(
        pending.step,
        claimedStep(ledger.get(pending.id), ledger.stamp.run),
      )
    ) {
      ledger.apply(pending.id, pending.event);
    }
  }
  confirmIds(ledger, options.knownIds);
  endClaims(ledger, settings, options.finishedRuns ?? new Set());
}

/** Compares the submission files with the records, and returns the updated records. A pure function. */
export function plan(
  repo: RepoState,
  stamp: Ledger["stamp"],
  options: PlanOptions = {},
): Plan {
  const { settings, damaged, records, services } = repo;
  const seen = new Ledger({ records, services }, stamp);
  takeIn(seen, settings, options);
  const { ledger, ...wishes } = planWishes(seen, repo, options);
  planReferences(ledger, settings);
  placeAdapters(ledger);
  const queue = reserveGpus(ledger, settings);
  planServices(ledger, records, settings);
  claimTasks(
    ledger,
    settings,
    options.claimsWork === true && wishes.unconfirmed.length === 0,
  );
  const { entries } = ledger;
  return {
    ...wishes,
    settings,
    damaged,
    records: ledger.records,
    services: ledger.services,
    entries,
    queue,
  };
}
