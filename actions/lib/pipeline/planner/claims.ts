// Decides which run works on which attempt. Only one run at a time may claim a set of weights, so
// the weights are made once, and submissions that share a service are stressed one after another.

import { range } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { MINUTE_MS } from "#base/units.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { endStage } from "../record/end-stage.ts";
import { type Event, UNCLAIM, changeTask } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { weightsRootOf } from "../record/placement.ts";
import { type Task, tasksOf } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import { nextJob, nextStep } from "../record/steps.ts";
import { needsPublishing } from "./publication.ts";

/** Each claim may become a job of the run, and GitHub allows this many in a matrix. */
const MAX_CLAIMS = 256;

/** Versions with the same weights. They share one upload job and one deploy job, which take them one after another. */
export interface MatrixJob {
  ids: string[];
  upload: boolean;
  /** The shares of the upload, as K/N, that runners do before the upload job. Empty for a small model. */
  parts: string[];
  publish: boolean;
}

function weightsKeyOf({ record, attempt }: Task): string {
  return attempt.service ? weightsRootOf(attempt.service) : record.id;
}

function failUnfinished(
  ledger: Ledger,
  { record, attempt }: Task,
  message: string,
): void {
  const fix = "Look at that run's log, and check that its runners are online.";
  const stage = attempt.todo[0] ?? "stress";
  const failure = { fault: "platform", message, fix } as const;
  ledger.apply(record.id, endStage({ stage, at: ledger.stamp.at, failure }));
}

/**
 * Ends claims that have expired or whose run has finished. Another run may take over the work,
 * but a run that is finishing fails its own unfinished work, which frees the GPUs.
 */
export function endClaims(
  ledger: Ledger,
  settings: Settings,
  finishedRuns: ReadonlySet<string>,
): void {
  const { run, at } = ledger.stamp;
  for (const work of tasksOf(ledger.records)) {
    const { record, attempt } = work;
    const { claim, tries } = attempt;
    if (
      claim === undefined ||
      (!finishedRuns.has(claim.run) && claim.expires_at > at)
    ) {
      continue;
    }
    if (nextStep(record) === undefined) {
      ledger.apply(record.id, UNCLAIM);
    } else if (claim.run === run && finishedRuns.has(run)) {
      const message = `Run ${run} was cancelled, or lost a job, before this stage ended.`;
      failUnfinished(ledger, work, message);
    } else if (record.preview || tries >= settings.pipeline.tries) {
      const message = `Run ${claim.run} never finished this stage.`;
      failUnfinished(ledger, work, message);
    } else {
      ledger.apply(
        record.id,
        changeTask(UNCLAIM.name, () => ({
          claim: undefined,
          tries: tries + 1,
        })),
      );
    }
  }
}

function claimedByOthers(work: readonly Task[], run: string): Set<string> {
  return new Set(
    work
      .filter(({ attempt }) => attempt.claim && attempt.claim.run !== run)
      .map(weightsKeyOf),
  );
}

/** The unclaimed work that is ready for its next step, and whose weights no other run has claimed. */
export function freeWork(
  records: readonly SubmissionRecord[],
  run = "",
): Task[] {
  const work = tasksOf(records);
  const taken = claimedByOthers(work, run);
  return work.filter(
    (item) =>
      !item.attempt.claim &&
      nextStep(item.record) &&
      !taken.has(weightsKeyOf(item)),
  );
}

export function claimFor(
  { run, at }: Ledger["stamp"],
  { pipeline }: Settings,
): Event {
  const expiry = new Date(Date.parse(at) + pipeline.claim_minutes * MINUTE_MS);
  return changeTask("claim", () => ({
    claim: { run, expires_at: expiry.toISOString() },
  }));
}

/** Renews this run's claims on the records that this plan changed. With `claimsWork`, also claims free work. */
export function claimTasks(
  ledger: Ledger,
  settings: Settings,
  claimsWork: boolean,
): void {
  const { run } = ledger.stamp;
  const claimed = claimFor(ledger.stamp, settings);
  const advanced = new Set(ledger.entries.map(({ id }) => id));
  const work = tasksOf(ledger.records);
  const taken = claimedByOthers(work, run);
  const renewable = work.filter(
    ({ record, attempt }) =>
      attempt.claim?.run === run && advanced.has(record.id),
  );
  for (const item of renewable) {
    // The check may have just shown that the submission needs weights that another run has claimed.
    const isTaken = taken.has(weightsKeyOf(item));
    ledger.apply(item.record.id, isTaken ? UNCLAIM : claimed);
  }
  if (claimsWork) {
    const free = freeWork(ledger.records, run);
    for (const { record } of free.slice(0, MAX_CLAIMS)) {
      ledger.apply(record.id, claimed);
    }
  }
}

export function claimedBy(
  records: readonly SubmissionRecord[],
  run: string,
): Task[] {
  return tasksOf(records).filter(({ attempt }) => attempt.claim?.run === run);
}

function partsOf(work: readonly Task[], { transfer }: Settings): string[] {
  const [bytes = 0] = work.flatMap(({ record, attempt }) => {
    const step = nextStep(record);
    const isDivisible =
      step?.stage === "upload" &&
      !step.input.isRestore &&
      !attempt.weights_reused &&
      !step.input.weights.recipe.engine;
    return isDivisible ? (record.model?.bytes ?? []) : [];
  });
  const count = Math.min(
    transfer.runners,
    Math.ceil(bytes / (transfer.runner_gb * 1e9)),
  );
  return count > 1 ? range(count).map((part) => `${part + 1}/${count}`) : [];
}

export function matrixJobsOf(
  repo: { records: readonly SubmissionRecord[]; settings: Settings },
  run: string,
): MatrixJob[] {
  return [...groupBy(claimedBy(repo.records, run), weightsKeyOf).values()].map(
    (work) => ({
      ids: work.map(({ record }) => record.id),
      upload: work.some(({ record }) => nextJob(record) === "upload"),
      parts: partsOf(work, repo.settings),
      publish: work.some(({ record }) => needsPublishing(record, repo)),
    }),
  );
}
