// The ways in which a version gets a new attempt.
import { pick } from "es-toolkit";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import {
  type Attempt,
  asPassed,
  hasPassed,
  isScaled,
  newAttempt,
} from "./attempt.ts";
import { replaceAttempt } from "./end-stage.ts";
import type { RecordEvent } from "./events.ts";
import {
  type SubmissionRecord,
  failedAttempt,
  hasFailedToWake,
  latestAttempt,
  mainAttempt,
  pendingOrFailed,
  withState,
} from "./record.ts";
import type { Stage } from "./stages.ts";

/** The stages that give a version its GPUs and a running server. */
const SERVING_STAGES: readonly Stage[] = ["render", "deploy"];

/** An attempt that has these stages to do again, and any that it failed. */
function repeating(
  attempt: Attempt,
  again: readonly Stage[],
  tries = 1,
): Attempt {
  const stages = attempt.stages.filter(
    ({ stage }) => !again.includes(stage) && hasPassed(attempt, stage),
  );
  return { ...attempt, stages, tries, endpoint: undefined, failure: undefined };
}

/** A version is gated by its evaluation only until it has passed once, so no judge can hold up a revert or a move. */
function evaluationAfter(
  earlier: Attempt,
): Pick<Attempt, "evaluates" | "evaluation"> {
  return earlier.evaluates && !hasPassed(earlier, "evaluate")
    ? { evaluates: true }
    : { evaluates: undefined, evaluation: earlier.evaluation };
}

export function start(
  record: SubmissionRecord,
  fresh: Attempt,
): SubmissionRecord {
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

export function retry(record: SubmissionRecord): SubmissionRecord {
  const failed = failedAttempt(record) ?? latestAttempt(record);
  const { submission, started_at, tries, weights } = failed;
  if (failed === record.restart ? record.is_woken : isScaled(failed)) {
    const again = repeating(failed, SERVING_STAGES, tries + 1);
    return replaceAttempt(record, failed, again);
  }
  return replaceAttempt(record, failed, {
    ...newAttempt(submission, started_at, tries + 1),
    ...evaluationAfter(mainAttempt(record)),
    weights: failed === mainAttempt(record) ? weights : undefined,
  });
}

/** An idle version only starts its service again. A displaced one repeats the stress check too. */
export function resume(record: SubmissionRecord): SubmissionRecord {
  const resuming = { status: "resuming", last: undefined } as const;
  if (
    record.status === "idle" ||
    (record.status === "resuming" && hasFailedToWake(record))
  ) {
    const restart = repeating(mainAttempt(record), SERVING_STAGES);
    return { ...record, ...resuming, restart, is_woken: true };
  }
  if (record.status !== "displaced") {
    return record;
  }
  const restart = {
    ...repeating(record.last, [...SERVING_STAGES, "stress", "evaluate"]),
    stress: undefined,
    evaluates: undefined,
    measured_replicas: undefined,
  };
  return { ...record, ...resuming, restart };
}

/** For more replicas, a deployed version keeps serving while a candidate reserves the GPUs and waits for the pods. An idle one stays idle. */
export function scale(
  record: SubmissionRecord,
  submission: ModelSubmission,
  started_at: string,
): SubmissionRecord {
  const main = mainAttempt(record);
  const { service, measured_replicas = service?.replicas } = main;
  const scaled = {
    ...main,
    submission,
    service: service && { ...service, replicas: submission.serving.replicas },
    measured_replicas,
  };
  if (record.status === "idle") {
    return { ...record, last: scaled, candidate: undefined };
  }
  if (record.status !== "deployed") {
    return record;
  }
  if (submission.serving.replicas < record.serving.service.replicas) {
    return {
      ...record,
      serving: asPassed(scaled),
      candidate: undefined,
      evaluating: undefined,
    };
  }
  const candidate = { ...repeating(scaled, SERVING_STAGES), started_at };
  return { ...record, candidate, evaluating: undefined };
}

/** The attempt starts at the upload stage, with the weights and the service that are already in use. */
export function startRestore(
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
export function startEvaluation(
  record: SubmissionRecord,
  at: string,
): SubmissionRecord {
  if (record.status !== "deployed") {
    return record;
  }
  const { submission, stages } = record.serving;
  const evaluating: Attempt = {
    ...newAttempt(submission, at),
    stages: stages.filter(({ stage }) => stage !== "evaluate"),
    evaluates: true,
    ...pick(record.serving, [
      "weights",
      "service",
      "endpoint",
      "model_defaults",
    ]),
  };
  return { ...record, evaluating };
}
