// Performs the steps that a run has claimed.

import { setTimeout as sleep } from "node:timers/promises";
import type { Tip } from "../../adapters/git/git-state.ts";
import { shownCommit } from "../../adapters/github/comments.ts";
import { tolerate } from "../../base/tolerate.ts";
import {
  claimedStep,
  isSameStep,
  plan,
} from "../../pipeline/planner/planner.ts";
import { lastStart } from "../../pipeline/record/attempts.ts";
import type { SubmissionRecord } from "../../pipeline/record/record.ts";
import type { StageEvent } from "../../pipeline/record/stage-events.ts";
import type { Step } from "../../pipeline/record/steps.ts";
import { latestPreviews } from "../../pipeline/report/preview-report.ts";
import { performStep } from "../../pipeline/stages/perform.ts";
import { stressContextOf } from "../../pipeline/stages/stress-step.ts";
import { advance, announce } from "./announce.ts";
import { type SyncRun, stampOf } from "./run.ts";

/** Heartbeats slow down, since a repository has 1,000 requests an hour. */
const FIRST_BEAT_POLLS = 6;
const MOST_POLLS_BETWEEN_BEATS = 18;

export interface Job {
  record: SubmissionRecord;
  step: Step;
}

export function claimedJobs(
  records: readonly SubmissionRecord[],
  run: SyncRun,
  types: readonly Step["type"][],
): Job[] {
  return records.flatMap((record) => {
    const step = claimedStep(record, run.id);
    return step && types.includes(step.type) ? [{ record, step }] : [];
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
  { record, step }: Job,
): Promise<StageEvent> {
  const { preview } = record;
  const adapters = run.connect(
    preview ? { ...tip, openFile: run.state.filesAt(preview.head) } : tip,
  );
  const merged = lastStart(record)?.pull;
  if (
    step.type !== "check" ||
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
      { ...step, model: { ...step.model, revision: shown } },
      adapters,
      run,
    ));
  if (
    pinned &&
    (pinned.type !== "failed" || pinned.failure.fault === "platform")
  ) {
    return pinned;
  }
  const event = await performStep(step, adapters, run);
  const doubt = shown
    ? `The model moved: the pull request's check showed the commit ${shown.slice(0, 7)}, which can no longer be used.`
    : "No commit of the model was found from a pull request's check, so its revision was resolved after the merge.";
  return event.type === "checked" && (shown || !preview)
    ? { ...event, formatterWarnings: [...event.formatterWarnings, doubt] }
    : event;
}

/** Returns once the tip no longer wants this step of this run. Until then it beats. */
async function watch(
  run: SyncRun,
  { record: { id }, step }: Job,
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
  job: Job,
): Promise<StageEvent | undefined> {
  const ending = new AbortController();
  const signal = AbortSignal.any([run.signal, ending.signal]);
  const end = (): void => ending.abort();
  const watching = watch(
    run,
    job,
    tip.settings.pipeline.poll_s * 1000,
    signal,
  ).then(end, end);
  try {
    return await perform({ ...run, signal }, tip, job);
  } catch (error) {
    if (run.signal.aborted || !ending.signal.aborted) {
      throw error;
    }
    run.progress.note(
      `${job.record.id} no longer needs this ${job.step.type}.`,
    );
    return undefined;
  } finally {
    end();
    await watching;
  }
}

/** Does the next step of these types for one of these submissions, and says whether there was one. */
export async function doNextStep(
  run: SyncRun,
  ids: readonly string[],
  types: readonly Step["type"][],
): Promise<boolean> {
  const { records } = await advance(run);
  const jobs = claimedJobs(records, run, types);
  const [job] = ids.flatMap((id) =>
    jobs.filter(({ record }) => record.id === id),
  );
  if (job === undefined) {
    return false;
  }
  const event = await performWatched(run, await run.state.read(), job);
  await advance(run, () => ({
    events: event && [{ id: job.record.id, event, step: job.step }],
  }));
  return true;
}
