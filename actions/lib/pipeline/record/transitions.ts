// Applies an event to a record. No other code changes a record.
import { interrupted } from "#serving/evaluation/verdict.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";
import {
  type Attempt,
  asPassed,
  hasPassed,
  newAttempt,
  stageOf,
} from "./attempt.ts";
import type { RecordEvent, StageEvent } from "./events.ts";
import { byName, heldServices } from "./queries.ts";
import {
  type Change,
  type SubmissionRecord,
  failedAttempt,
  latestAttempt,
  mainAttempt,
  openAttempt,
  pendingOrFailed,
  withState,
} from "./record.ts";
import { STAGE_NAMES } from "./stages.ts";

export interface Admission extends Fingerprinted<ModelSubmission> {
  id: string;
  file: string;
  at: string;
  model?: SubmissionRecord["model"];
  weights?: Attempt["weights"];
  resubmitted_by?: string;
  preview?: SubmissionRecord["preview"];
  reference?: SubmissionRecord["reference"];
  changes?: Change[];
  provisional_id?: boolean;
}

/** The record of a new version, preview or reference. `attempt` is what it starts with. */
export function admit(
  { at, submission, weights, changes = [], ...identity }: Admission,
  attempt: Partial<Attempt> = {},
): SubmissionRecord {
  return {
    ...identity,
    created_at: at,
    leaving: [],
    changes,
    ...pendingOrFailed({
      ...newAttempt(submission, at),
      weights,
      evaluates: true,
      ...attempt,
    }),
  };
}

function requireOpenAttempt(record: SubmissionRecord): Attempt {
  const attempt = openAttempt(record);
  if (attempt === undefined) {
    throw new RangeError(
      `${record.id} is ${record.status}, with no stage left to do`,
    );
  }
  return attempt;
}

/** Replaces `old` with `next`. If the record does not have `old`, `next` becomes the candidate. */
function replaceAttempt(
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

function afterStage(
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
      : { status: "deployed", serving, deployed_at: at },
  );
}

/** A version is gated by its evaluation only until it has passed once, so no judge can hold up a revert or a move. */
function evaluationAfter(
  earlier: Attempt,
): Pick<Attempt, "evaluates" | "evaluation"> {
  return earlier.evaluates && !hasPassed(earlier, "evaluate")
    ? { evaluates: true }
    : { evaluates: undefined, evaluation: earlier.evaluation };
}

function start(record: SubmissionRecord, fresh: Attempt): SubmissionRecord {
  const attempt = { ...fresh, ...evaluationAfter(mainAttempt(record)) };
  if (record.deployed_at !== undefined && !record.restart?.failure) {
    return {
      ...record,
      candidate: attempt,
      evaluating: undefined,
      score_failure: undefined,
    };
  }
  const { weights } = mainAttempt(record);
  return {
    ...withState(record, pendingOrFailed({ ...attempt, weights })),
    // Score it again, so that the current minimum applies. The scoring checkpoint may be reused.
    score: undefined,
    score_failure: undefined,
  };
}

function retry(record: SubmissionRecord): SubmissionRecord {
  const failed = failedAttempt(record) ?? latestAttempt(record);
  const { submission, started_at, tries, weights } = failed;
  return replaceAttempt(record, failed, {
    ...newAttempt(submission, started_at, tries + 1),
    ...evaluationAfter(mainAttempt(record)),
    weights: failed === mainAttempt(record) ? weights : undefined,
  });
}

/** Each attempt keeps its own `serving` section, because its service was built from that section. */
function update<Same extends SubmissionRecord>(
  record: Same,
  file: string,
  submission: ModelSubmission,
): Same {
  const edit = (attempt: Attempt | undefined): Attempt | undefined =>
    attempt && {
      ...attempt,
      submission: { ...submission, serving: attempt.submission.serving },
    };
  return {
    ...record,
    file,
    serving: edit(record.serving),
    candidate: edit(record.candidate),
    restart: edit(record.restart),
    evaluating: edit(record.evaluating),
    last: edit(record.last),
  };
}

function stop(
  record: SubmissionRecord,
  event: Extract<RecordEvent, { type: "stopped" }>,
): SubmissionRecord {
  const last = {
    ...mainAttempt(record),
    claim: undefined,
    endpoint: undefined,
  };
  if (event.stop.status === "displaced") {
    return record.status === "deployed"
      ? {
          ...record,
          status: "displaced",
          serving: undefined,
          restore: undefined,
          evaluating: undefined,
          last,
        }
      : record;
  }
  const stopped = withState(record, { ...event.stop, last });
  const { retired } = event;
  return retired
    ? {
        ...stopped,
        retired,
        battles_before: null,
        passed_checkpoint: undefined,
      }
    : stopped;
}

/** A displaced version repeats its stages, starting with `render`, which reserves GPUs. */
function resume(record: SubmissionRecord): SubmissionRecord {
  if (record.status !== "displaced") {
    return record;
  }
  const kept = STAGE_NAMES.slice(0, STAGE_NAMES.indexOf("render"));
  const stages = record.last.stages.filter(({ stage }) => kept.includes(stage));
  const restart = {
    ...record.last,
    stages,
    stress: undefined,
    evaluates: undefined,
    tries: 1,
  };
  return { ...record, status: "resuming", last: undefined, restart };
}

/** The attempt starts at the upload stage, with the weights and the service that are already in use. */
function startRestore(
  record: SubmissionRecord,
  { at, tries }: Extract<RecordEvent, { type: "weightsLost" }>,
): SubmissionRecord {
  if (record.status !== "deployed") {
    return record;
  }
  const { submission, weights, service } = record.serving;
  const restore: Attempt = {
    ...newAttempt(submission, at, tries),
    stages: [{ stage: "check", seconds: 0 }],
    weights,
    service,
  };
  return { ...record, restore };
}

/** The attempt has passed the other stages, on the service that is already in use. */
function startEvaluation(
  record: SubmissionRecord,
  at: string,
): SubmissionRecord {
  if (record.status !== "deployed") {
    return record;
  }
  const { submission, stages, weights, service, endpoint } = record.serving;
  const evaluating: Attempt = {
    ...newAttempt(submission, at),
    stages: stages.filter(({ stage }) => stage !== "evaluate"),
    evaluates: true,
    weights,
    service,
    endpoint,
  };
  return { ...record, evaluating };
}

function transition(
  record: SubmissionRecord,
  event: RecordEvent,
): SubmissionRecord {
  switch (event.type) {
    case "stageEnded":
      return afterStage(record, event);
    case "started":
      return start(record, newAttempt(event.submission, event.at));
    case "retried":
      return retry(record);
    case "updated":
      return update(record, event.file, event.submission);
    case "moveCancelled":
      return record.deployed_at === undefined
        ? record
        : { ...record, candidate: undefined };
    case "stopped":
      return stop(record, event);
    case "resumed":
      return resume(record);
    case "weightsLost":
      return startRestore(record, event);
    case "weightsFound":
      return { ...record, restore: undefined };
    case "evaluationAsked":
      return startEvaluation(record, event.at);
    case "evaluationCancelled":
      return { ...record, evaluating: undefined };
    case "sourceEnded": {
      const open = requireOpenAttempt(record);
      const { seconds, failure } = event;
      const source = open.source && {
        ...open.source,
        needs: undefined,
        seconds,
        failure,
      };
      return replaceAttempt(record, open, { ...open, source });
    }
    case "drained":
      return record.draining?.service === event.service
        ? { ...record, draining: undefined }
        : record;
    case "released":
      return {
        ...record,
        leaving: record.leaving.filter(({ name }) => name !== event.service),
      };
    case "claimed": {
      const open = requireOpenAttempt(record);
      const tries = open.tries + (event.interrupted ? 1 : 0);
      return replaceAttempt(record, open, {
        ...open,
        claim: event.claim,
        tries,
      });
    }
    case "noted": {
      const noted = { ...record, [event.field]: event.value };
      return event.field === "score"
        ? { ...noted, score_failure: undefined }
        : noted;
    }
  }
}

/** Returns the next record. Any service that the record stops holding is added to `leaving`. */
export function applyEvent(
  before: SubmissionRecord,
  event: RecordEvent,
): SubmissionRecord {
  const after = transition(before, event);
  const leaving = byName([...after.leaving, ...heldServices(before)]);
  for (const { name } of heldServices(after)) {
    leaving.delete(name);
  }
  return { ...after, leaving: [...leaving.values()] };
}
