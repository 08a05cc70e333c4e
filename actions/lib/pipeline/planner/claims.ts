// Who works on what. One run at a time has a set of weights, so that they are made once and the
// submissions that share a service are stressed in turn.

import { groupBy } from "#base/grouping.ts";
import { MINUTE_MS } from "#base/units.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { stageOf } from "../record/attempt.ts";
import { UNCLAIMED, endStage } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { placeOf } from "../record/placement.ts";
import { type Work, openWork } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import { nextJob, nextStep } from "../record/steps.ts";
import { needsPublishing } from "./publication.ts";

/** A matrix holds no more. */
const MOST_CLAIMS = 256;

/** Submissions with the same weights, which one pair of jobs takes in turn. */
export interface MatrixJob {
  ids: string[];
  upload: boolean;
  publish: boolean;
}

function weightsOf({ record, attempt }: Work): string {
  return attempt.service ? placeOf(attempt.service) : record.id;
}

function failUnfinished(
  ledger: Ledger,
  { record, attempt }: Work,
  message: string,
): void {
  const fix = "Look at that run's log, and check that its runners are online.";
  const stage = stageOf(attempt) ?? "stress";
  const failure = { fault: "platform", message, fix } as const;
  ledger.apply(record.id, endStage(stage, ledger.stamp.at, failure));
}

/** Another run takes over from one that vanished. One that ends in order frees its GPUs. */
export function endClaims(
  ledger: Ledger,
  settings: Settings,
  finishedRuns: ReadonlySet<string>,
): void {
  const { run, at } = ledger.stamp;
  for (const work of openWork(ledger.records)) {
    const { record, attempt } = work;
    const { claim, tries } = attempt;
    if (
      claim === undefined ||
      (!finishedRuns.has(claim.run) && claim.expires_at > at)
    ) {
      continue;
    }
    if (nextStep(record) === undefined) {
      ledger.apply(record.id, UNCLAIMED);
    } else if (claim.run === run && finishedRuns.has(run)) {
      failUnfinished(
        ledger,
        work,
        `Run ${run} was cancelled, or lost a job, before this stage ended.`,
      );
    } else if (record.preview || tries >= settings.pipeline.tries) {
      failUnfinished(
        ledger,
        work,
        `Run ${claim.run} never finished this stage.`,
      );
    } else {
      ledger.apply(record.id, {
        type: "claimed",
        claim: undefined,
        interrupted: true,
      });
    }
  }
}

function claimedByOthers(work: readonly Work[], run: string): Set<string> {
  return new Set(
    work
      .filter(({ attempt }) => attempt.claim && attempt.claim.run !== run)
      .map(weightsOf),
  );
}

/** What could go on now, if a run took it. */
export function freeWork(
  records: readonly SubmissionRecord[],
  run = "",
): Work[] {
  const work = openWork(records);
  const taken = claimedByOthers(work, run);
  return work.filter(
    (one) =>
      !one.attempt.claim && nextStep(one.record) && !taken.has(weightsOf(one)),
  );
}

/** Renews this run's claims on what it has advanced, and takes what is free if it is to. */
export function claimWork(
  ledger: Ledger,
  settings: Settings,
  takesWork: boolean,
): void {
  const { run, at } = ledger.stamp;
  const expires_at = new Date(
    Date.parse(at) + settings.pipeline.claim_minutes * MINUTE_MS,
  ).toISOString();
  const claimed = { type: "claimed", claim: { run, expires_at } } as const;
  const advanced = new Set(ledger.entries.map(({ id }) => id));
  const work = openWork(ledger.records);
  const taken = claimedByOthers(work, run);
  for (const one of work.filter(
    ({ record, attempt }) =>
      attempt.claim?.run === run && advanced.has(record.id),
  )) {
    // Only its check tells that a submission has the weights of another run's.
    ledger.apply(
      one.record.id,
      taken.has(weightsOf(one)) ? UNCLAIMED : claimed,
    );
  }
  if (takesWork) {
    for (const { record } of freeWork(ledger.records, run).slice(
      0,
      MOST_CLAIMS,
    )) {
      ledger.apply(record.id, claimed);
    }
  }
}

export function claimedBy(
  records: readonly SubmissionRecord[],
  run: string,
): Work[] {
  return openWork(records).filter(({ attempt }) => attempt.claim?.run === run);
}

export function matrixJobsOf(
  repo: { records: readonly SubmissionRecord[]; settings: Settings },
  run: string,
): MatrixJob[] {
  return [...groupBy(claimedBy(repo.records, run), weightsOf).values()].map(
    (work) => ({
      ids: work.map(({ record }) => record.id),
      upload: work.some(({ record }) => nextJob(record) === "upload"),
      publish: work.some(({ record }) => needsPublishing(record, repo)),
    }),
  );
}
