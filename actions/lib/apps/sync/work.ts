// Performs the steps that a run has claimed.

import { setTimeout as sleep } from "node:timers/promises";
import type { Tip } from "#adapters/git/git-state.ts";
import { shownCommit } from "#adapters/github/comments.ts";
import { tolerate } from "#base/tolerate.ts";
import { claimedStep, isSameStep, plan } from "#pipeline/planner/planner.ts";
import type { StageEvent } from "#pipeline/record/events.ts";
import { lastStart } from "#pipeline/record/queries.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import { type Job, STAGES } from "#pipeline/record/stages.ts";
import type { Step } from "#pipeline/record/steps.ts";
import { latestPreviews } from "#pipeline/report/preview-report.ts";
import { performStep } from "#pipeline/stages/perform.ts";
import { stressContextOf } from "#pipeline/stages/stress-step.ts";
import { advance, announce } from "./announce.ts";
import { type SyncRun, stampOf } from "./run.ts";

/** Heartbeats slow down, since a repository has 1,000 requests an hour. */
const FIRST_BEAT_POLLS = 6;
const MOST_POLLS_BETWEEN_BEATS = 18;

export interface ClaimedStep {
  record: SubmissionRecord;
  step: Step;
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

/** The Hub commit that a pull request's reviewers saw: in the preview of its last commit, in its check, or in an earlier preview. */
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
      (one) =>
        one.preview?.pull === pull &&
        one.fingerprint === fingerprint &&
        one.model,
    ),
  );
  const ask = async (): Promise<string | undefined> => {
    if (github === undefined) {
      return undefined;
    }
    const isDecisive =
      !record.preview &&
      previewed &&
      previewed.preview?.head === (await github.readPull(pull)).head;
    return isDecisive
      ? undefined
      : shownCommit(
          { github, pull, author: settings.pipeline.bot_login },
          fingerprint,
        );
  };
  return (
    (await tolerate(run, ask)) ??
    (record.preview ? undefined : previewed?.model?.commit)
  );
}

/** A new version's first check takes the Hub commit that was reviewed. */
export async function perform(
  run: SyncRun,
  tip: Tip,
  { record, step }: ClaimedStep,
): Promise<StageEvent> {
  const { preview } = record;
  const adapters = run.connect(
    preview ? { ...tip, openFile: run.state.filesAt(preview.head) } : tip,
  );
  const merged = lastStart(record)?.pull;
  if (
    step.stage !== "check" ||
    record.model ||
    record.resubmitted_by ||
    merged === null
  ) {
    return performStep(
      step,
      adapters,
      run,
      stressContextOf(record, tip.records),
    );
  }
  const pull = preview?.pull ?? merged?.number;
  const shown =
    pull !== undefined && (await reviewedCommit(run, tip, record, pull));
  const pinned =
    shown &&
    (await performStep(
      {
        ...step,
        input: {
          ...step.input,
          model: { ...step.input.model, revision: shown },
        },
      },
      adapters,
      run,
    ));
  if (pinned && pinned.failure?.fault !== "input") {
    return pinned;
  }
  const event = await performStep(step, adapters, run);
  const warning = shown
    ? `The model moved: the pull request's check showed the commit ${shown.slice(0, 7)}, which can no longer be used.`
    : "No commit of the model was found from a pull request's check, so its revision was resolved after the merge.";
  const { results } = event;
  return results && (shown || !preview)
    ? {
        ...event,
        results: {
          ...results,
          warnings: [...(results.warnings ?? []), warning],
        },
      }
    : event;
}

/** Returns once the tip no longer wants this step of this run. Until then it beats. */
async function watch(
  run: SyncRun,
  { record: { id }, step }: ClaimedStep,
  pollMs: number,
  signal: AbortSignal,
): Promise<void> {
  const isWanted = async (): Promise<boolean> => {
    const { records } = plan(await run.state.read(), stampOf(run));
    return isSameStep(
      step,
      claimedStep(
        records.find((record) => record.id === id),
        run.id,
      ),
    );
  };
  let nextBeat = FIRST_BEAT_POLLS;
  for (let polls = 1; ; polls += 1) {
    await sleep(pollMs, undefined, { signal });
    if ((await tolerate(run, isWanted)) === false) {
      return;
    }
    if (polls === nextBeat && !signal.aborted) {
      nextBeat += Math.min(polls, MOST_POLLS_BETWEEN_BEATS);
      const activity = {
        id,
        text: run.progress.describe() ?? "Working",
        at: stampOf(run).at,
      };
      await tolerate(run, () => announce(run, [id], activity));
    }
  }
}

/** Gives undefined where a revert, an edit or another run overtook the step. */
async function performWatched(
  run: SyncRun,
  tip: Tip,
  work: ClaimedStep,
): Promise<StageEvent | undefined> {
  const ending = new AbortController();
  const signal = AbortSignal.any([run.signal, ending.signal]);
  const end = (): void => ending.abort();
  const watching = watch(
    run,
    work,
    tip.settings.pipeline.poll_s * 1000,
    signal,
  ).then(end, end);
  try {
    return await perform({ ...run, signal }, tip, work);
  } catch (error) {
    if (run.signal.aborted || !ending.signal.aborted) {
      throw error;
    }
    run.progress.note(
      `${work.record.id} no longer needs this ${work.step.stage}.`,
    );
    return undefined;
  } finally {
    end();
    await watching;
  }
}

/** Does the next step of these jobs for one of these submissions, and says whether there was one. */
export async function doNextStep(
  run: SyncRun,
  ids: readonly string[],
  jobs: readonly Job[],
): Promise<boolean> {
  const { records } = await advance(run);
  const claimed = claimedSteps(records, run, jobs);
  const [work] = ids.flatMap((id) =>
    claimed.filter(({ record }) => record.id === id),
  );
  if (work === undefined) {
    return false;
  }
  const event = await performWatched(run, await run.state.read(), work);
  await advance(run, () => ({
    events: event && [{ id: work.record.id, event, step: work.step }],
  }));
  return true;
}
