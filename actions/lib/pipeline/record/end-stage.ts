// What the end of a stage does to a record.
import { interrupted } from "#serving/evaluation/verdict.ts";
import { type Attempt, asPassed, isScaled, stageOf } from "./attempt.ts";
import type { StageEvent } from "./events.ts";
import {
  type SubmissionRecord,
  openAttempt,
  pendingOrFailed,
  withState,
} from "./record.ts";

export function requireOpenAttempt(record: SubmissionRecord): Attempt {
  const attempt = openAttempt(record);
  if (attempt === undefined) {
    throw new RangeError(
      `${record.id} is ${record.status}, with no stage left to do`,
    );
  }
  return attempt;
}

/** Replaces `old` with `next`. If the record does not have `old`, `next` becomes the candidate. */
export function replaceAttempt(
  record: SubmissionRecord,
  old: Attempt,
  next: Attempt,
): SubmissionRecord {
  if (record.status === "resuming" && old === record.restart) {
    return { ...record, restart: next };
  }
  if (record.status === "deployed" && old === record.restore) {
    return { ...record, restore: next };
  }
  if (record.status === "deployed" && old === record.evaluating) {
    return { ...record, evaluating: next };
  }
  return record.deployed_at === undefined
    ? withState(record, pendingOrFailed(next))
    : { ...record, candidate: next };
}

/** The attempt with a stage's results. */
function withResults(
  open: Attempt,
  { stage, seconds, results, failure, skips, repeats }: StageEvent,
): Attempt {
  const attempt = {
    ...open,
    ...results,
    warnings: [...open.warnings, ...(results?.warnings ?? [])],
    stages: [
      ...open.stages,
      ...(repeats ? [] : [{ stage, seconds }]),
      ...(skips ? [{ stage: skips, seconds: 0 }] : []),
    ],
  };
  const { submission, weights, evaluation } = attempt;
  if (
    stage === "stress" &&
    !failure &&
    submission.evaluation?.mode === "none"
  ) {
    return { ...attempt, evaluates: undefined };
  }
  // A redeploy can make other weights, of which the earlier evaluation says nothing.
  return evaluation?.measured && evaluation.measured.weights !== weights?.name
    ? { ...attempt, evaluation: undefined }
    : attempt;
}

export function afterStage(
  before: SubmissionRecord,
  event: StageEvent,
): SubmissionRecord {
  const { stage, at, failure, model = before.model } = event;
  const record = { ...before, model };
  const open = requireOpenAttempt(record);
  const attempt = withResults(open, event);
  if (
    record.status === "deployed" &&
    open === record.evaluating &&
    !event.repeats
  ) {
    const {
      stages,
      evaluation = interrupted(record.serving.evaluation, failure?.message),
    } = attempt;
    const serving = { ...record.serving, stages, evaluation };
    return { ...record, serving, evaluating: undefined };
  }
  if (failure) {
    return replaceAttempt(record, open, {
      ...attempt,
      failure: { stage, ...failure },
      claim: undefined,
      endpoint: undefined,
    });
  }
  if (open === record.restore) {
    return { ...record, restore: undefined };
  }
  if (stageOf(attempt) !== undefined) {
    return replaceAttempt(record, open, attempt);
  }
  const serving = asPassed(attempt);
  const { deployed_at = at, candidate } = record;
  return withState(
    record,
    open === record.restart
      ? { status: "deployed", serving, deployed_at, candidate }
      : {
          status: "deployed",
          serving,
          deployed_at: isScaled(serving) ? deployed_at : at,
        },
  );
}
