// Performs the steps that a run has claimed.

import { setTimeout as sleep } from "node:timers/promises";
import { zip } from "es-toolkit";
import pMap from "p-map";
import type { Tip } from "#adapters/git/git-state.ts";
import { shownCommit } from "#adapters/github/comments.ts";
import { PlatformError } from "#base/errors.ts";
import { tolerate } from "#base/tolerate.ts";
import {
  sourceOf,
  sourcesIn,
} from "#model/weights/checkpoint/model-reference.ts";
import type { Share } from "#model/weights/recipe/shares.ts";
import { claimedStep, isSameStep, plan } from "#pipeline/planner/planner.ts";
import { type StageEnd, endStage } from "#pipeline/record/end-stage.ts";
import { lastStart, submittedFileOf } from "#pipeline/record/queries.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import { type Job, STAGES, type Stage } from "#pipeline/record/stages.ts";
import type { Step } from "#pipeline/record/steps.ts";
import { latestPreviews } from "#pipeline/report/preview-report.ts";
import { nextBatch } from "#pipeline/stages/batches.ts";
import { performStep } from "#pipeline/stages/perform.ts";
import { rivalsOf } from "#pipeline/stages/rivals.ts";
import { stressContextOf } from "#pipeline/stages/stress-step.ts";
import { announceProgress } from "./announce.ts";
import { demandPods } from "./demand-pods.ts";
import { type SyncRun, stampOf } from "./run.ts";
import { update } from "./update.ts";
import { pauseUse, watchUse } from "./watch-use.ts";

/** When a step posts a heartbeat, in polls. There are few, because GitHub allows 1,000 API requests an hour. */
const HEARTBEAT_POLLS = new Set([12, 60]);

export interface ClaimedStep {
  record: SubmissionRecord;
  step: Step;
  share?: Share;
  /** How many steps run together, this one included. */
  atOnce?: number;
}

export function claimedSteps(
  records: readonly SubmissionRecord[],
  run: SyncRun,
  jobs: readonly Job[],
): ClaimedStep[] {
  return records.flatMap((record) => {
    const step = claimedStep(record, run.id);
    return step && jobs.includes(STAGES[step.stage].job)
      ? [{ record, step }]
      : [];
  });
}

/**
 * The Hub commit that a pull request's reviewers saw. In order of preference, it comes from the
 * preview of the pull request's last commit, from the check's comment, or from an earlier preview.
 */
async function reviewedCommit(
  run: SyncRun,
  { settings, records }: Tip,
  record: SubmissionRecord,
  pull: number,
): Promise<string | undefined> {
  const { github } = run;
  const { fingerprint } = record;
  const [previewed] = latestPreviews(
    records.filter(
      (other) =>
        other.preview?.pull === pull &&
        other.fingerprint === fingerprint &&
        other.model,
    ),
  );
  const commitFromCheck = async (): Promise<string | undefined> => {
    if (github === undefined) {
      return undefined;
    }
    const isPreviewCurrent =
      !record.preview &&
      previewed &&
      previewed.preview?.head === (await github.readPull(pull)).head;
    const thread = { github, pull, author: settings.pipeline.bot_login };
    return isPreviewCurrent ? undefined : shownCommit(thread, fingerprint);
  };
  return (
    (await tolerate(run, commitFromCheck)) ??
    (record.preview ? undefined : previewed?.model?.commit)
  );
}

/** Performs a step. A new version's first check is pinned to the Hub commit that was reviewed, if possible. */
export async function perform(
  run: SyncRun,
  tip: Tip,
  { record, step, share, atOnce }: ClaimedStep,
): Promise<StageEnd> {
  const { preview, reference } = record;
  const head = (preview ?? reference)?.head;
  const adapters = run.connect(
    head ? { ...tip, openFile: run.state.filesAt(head) } : tip,
  );
  const merged = lastStart(record)?.pull;
  if (
    step.stage !== "check" ||
    record.model ||
    record.resubmitted_by ||
    merged === null
  ) {
    const context = {
      ...stressContextOf(record, tip),
      ...rivalsOf(record, tip.records),
      share,
      atOnce,
    };
    return performStep(step, adapters, run, context);
  }
  const pull = preview?.pull ?? merged?.number;
  const reviewed =
    pull !== undefined && (await reviewedCommit(run, tip, record, pull));
  if (reviewed) {
    const model = { ...step.input.model, revision: reviewed };
    const pinnedStep = { ...step, input: { ...step.input, model } };
    const pinnedEvent = await performStep(pinnedStep, adapters, run);
    // A bucket keeps no history, so what has replaced the reviewed objects is deployed only on a resubmit.
    const isInBucket = sourcesIn(model).some(
      ({ text }) => sourceOf(text).kind === "bucket",
    );
    if (isInBucket || pinnedEvent.failure?.fault !== "input") {
      return pinnedEvent;
    }
  }
  const event = await performStep(step, adapters, run);
  if (!event.results || (preview && !reviewed)) {
    return event;
  }
  const warning = reviewed
    ? `The model changed after review: the pull request's check showed the commit ${reviewed.slice(0, 7)}, which can no longer be used.`
    : "No pull request check recorded the model's Hub commit, so its revision was resolved after the merge.";
  const warnings = [...(event.results.warnings ?? []), warning];
  return { ...event, results: { ...event.results, warnings } };
}

/** Polls the branch tip, and returns once this run should no longer do the step. Posts heartbeats meanwhile. */
async function watch(
  run: SyncRun,
  { record: { id }, step, share }: ClaimedStep,
  pollMs: number,
  signal: AbortSignal,
): Promise<void> {
  const isWanted = async (): Promise<boolean> => {
    const { records } = plan(await run.state.read(), stampOf(run));
    const latest = records.find((record) => record.id === id);
    return isSameStep(step, claimedStep(latest, run.id));
  };

  for (let polls = 1; ; polls += 1) {
    await sleep(pollMs, undefined, { signal });
    if ((await tolerate(run, isWanted)) === false) {
      return;
    }
    if (
      HEARTBEAT_POLLS.has(polls) &&
      step.stage !== "stress" &&
      (share?.number ?? 1) === 1 &&
      !signal.aborted
    ) {
      const activity = {
        id,
        text: run.progress.describe() ?? "Working",
        at: stampOf(run).at,
      };
      await announceProgress(run, [id], activity);
    }
  }
}

/** Returns undefined if a revert, an edit or another run made the step obsolete. */
async function performWatched(
  run: SyncRun,
  tip: Tip,
  work: ClaimedStep,
): Promise<StageEnd | undefined> {
  const controller = new AbortController();
  const signal = AbortSignal.any([run.signal, controller.signal]);
  const end = (): void => controller.abort();
  const pollMs = tip.settings.pipeline.poll_s * 1000;
  const watching = watch(run, work, pollMs, signal).then(end, end);
  try {
    return await perform({ ...run, signal }, tip, work);
  } catch (error) {
    if (run.signal.aborted || !controller.signal.aborted) {
      throw error;
    }
    run.progress.note(
      `Cancelled the ${work.step.stage} stage of ${work.record.id}, which is no longer needed.`,
    );
    return undefined;
  } finally {
    end();
    await watching;
  }
}

export function stepsOf(
  { records }: Pick<Tip, "records">,
  run: SyncRun,
  ids: readonly string[],
  jobs: readonly Job[],
): ClaimedStep[] {
  const claimed = claimedSteps(records, run, jobs);
  return ids.flatMap((id) => claimed.filter(({ record }) => record.id === id));
}

/**
 * Does a share of the upload that `ids` need. It ends the stage only by completing the weights, or by
 * finding the model invalid. Anything else is left to the upload job, which writes what is missing.
 */
export async function uploadShare(
  run: SyncRun,
  ids: readonly string[],
  share: Share,
): Promise<void> {
  const [work] = stepsOf(await update(run), run, ids, ["upload"]);
  const event =
    work &&
    (await performWatched(run, await run.state.known(), { ...work, share }));
  if (work === undefined || event === undefined) {
    return;
  }
  const { failure, results } = event;
  if (failure?.fault === "platform") {
    throw new PlatformError(failure.message, failure);
  }
  if (failure ?? results?.weights_reused === false) {
    await update(run, () => ({
      events: [{ id: work.record.id, event: endStage(event), step: work.step }],
    }));
  }
}

/** The end of each step, unless it has become obsolete. One start of a service ends the stage for all of its adapters. */
async function performBatch(
  run: SyncRun,
  batch: readonly ClaimedStep[],
  stage: Stage,
): Promise<(StageEnd | undefined)[]> {
  const tip = await run.state.known();
  const ends = await pMap(
    stage === "deploy" ? batch.slice(0, 1) : batch,
    (work) => performWatched(run, tip, { ...work, atOnce: batch.length }),
    { concurrency: stage === "upload" ? 1 : Infinity },
  );
  return stage === "deploy" ? batch.map(() => ends[0]) : ends;
}

/** Performs the next claimed step of `ids` that belongs to `jobs`, with any that go with it. False if there is none. */
export async function doNextStep(
  run: SyncRun,
  ids: readonly string[],
  jobs: readonly Job[],
): Promise<boolean> {
  const planned = await update(run);
  const batch = nextBatch(stepsOf(planned, run, ids, jobs), planned);
  const { step, record } = batch[0] ?? {};
  if (step === undefined || record === undefined) {
    return false;
  }
  if (step.stage === "deploy" || step.stage === "evaluate") {
    await demandPods(
      run,
      step.stage === "deploy" ? undefined : submittedFileOf(record),
    );
  }
  const resumeUse =
    step.stage === "stress" || step.stage === "evaluate"
      ? await pauseUse(run, step.input.service.name)
      : undefined;
  const ends = await performBatch(run, batch, step.stage);
  const events = zip(batch, ends).flatMap(([work, end]) =>
    end ? { id: work.record.id, event: endStage(end), step: work.step } : [],
  );
  await update(run, () => ({ events }));
  await resumeUse?.();
  if (step.stage === "deploy") {
    // For a version that was woken or scaled, this starts the count of quiet minutes.
    await watchUse(run, step.input.service.name);
  }
  return true;
}
