// What can happen to a record, and what each event is called.
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Attempt, Failure, StageResults } from "./attempt.ts";
import type { History, Stop, SubmissionRecord } from "./record.ts";
import { STAGES, type Stage } from "./stages.ts";

/** How a stage ended. */
export interface StageOutcome {
  /** Warnings are appended to the attempt's warnings. Every other result overwrites the attempt's field. */
  results?: Partial<StageResults>;
  failure?: Omit<Failure, "stage">;
  /** Set only by the check stage. */
  model?: SubmissionRecord["model"];
  /** A later stage to mark as passed, because its work is already done. */
  skips?: Stage;
  /** The stage has not ended. It runs again once the source has been measured. */
  repeats?: boolean;
}

export interface StageEvent extends StageOutcome {
  type: "stageEnded";
  stage: Stage;
  seconds: number;
  at: string;
}

/** The record fields that a `noted` event can set, with the event's name and text for each. */
const NOTES = {
  publication: { name: "published", words: "note the Hub repo" },
  score: { name: "scored", words: "note the score" },
  score_failure: { name: "scoringFailed", words: "note a scoring failure" },
  passed_checkpoint: {
    name: "passedCheckpoint",
    words: "pass the battle checkpoint",
  },
  battles_before: { name: "budgetRenewed", words: "start a new battle budget" },
  provisional_id: { name: "idConfirmed", words: "confirm the id" },
  draining: { name: "draining", words: "let the open replies end" },
  use: { name: "useNoted", words: "note the service's counters" },
  unhealthy: { name: "healthNoted", words: "note the service's health" },
  upgrade: { name: "upgradeNoted", words: "note its place in the redeploy" },
  file_fingerprint: {
    name: "fileNoted",
    words: "note which values its file leaves out",
  },
  changes: { name: "attributed", words: "note the commit or pull request" },
} satisfies Partial<Record<keyof History, EventName>>;

type Note = {
  [Field in keyof typeof NOTES]: { field: Field; value: History[Field] };
}[keyof typeof NOTES];

export type RecordEvent =
  | StageEvent
  /** Starts a new attempt at the check stage. A deployed version keeps serving meanwhile. */
  | { type: "started"; submission: ModelSubmission; at: string }
  /** Changes the number of replicas, on the same service and with the same results. */
  | { type: "scaled"; submission: ModelSubmission; at: string }
  /** Another try at a failed attempt, which keeps its place in the queue. */
  | { type: "retried" }
  /** The file was renamed, or edited in fields that do not need a new service. */
  | { type: "updated"; file: string; submission: ModelSubmission }
  | { type: "moveCancelled" }
  /** `retired` is set when the operator's policy or the battle results stop the version. */
  | {
      type: "stopped";
      stop: Stop | { status: "displaced" };
      retired?: History["retired"];
    }
  | { type: "slept"; at: string }
  /** Brings back a version that is displaced or idle. */
  | { type: "resumed" }
  /** Starts a try at storing a deployed version's weights again. The version keeps serving. */
  | { type: "weightsLost"; at: string; tries: number }
  /** The weights are in the store again, by other means than this version's upload. */
  | { type: "weightsFound" }
  /** Starts the evaluation of a deployed version, which keeps serving whatever the result. */
  | { type: "evaluationAsked"; at: string }
  | { type: "evaluationCancelled" }
  /** The attempt no longer waits for a reference. */
  | { type: "sourceEnded"; seconds?: number; failure?: string }
  /** The service that was draining may now be deleted. */
  | { type: "drained"; service: string }
  /** The pods of a service in `leaving` are gone, but for `remaining`, so their GPUs are free. */
  | { type: "released"; service: string; remaining?: number }
  /** An undefined `claim` releases the attempt. With `interrupted`, that uses up one of its tries. */
  | { type: "claimed"; claim: Attempt["claim"]; interrupted?: boolean }
  | ({ type: "noted" } & Note);

export const UNCLAIMED: RecordEvent = { type: "claimed", claim: undefined };

export function tearDown(
  reason: Extract<Stop, { status: "torndown" }>["reason"],
): RecordEvent {
  return { type: "stopped", stop: { status: "torndown", reason } };
}

export function retire(why: string, at: string): RecordEvent {
  return {
    type: "stopped",
    stop: { status: "inactive", reason: "retired" },
    retired: { at, why },
  };
}

/** The event for a stage that the planner passes or fails itself, without running a step. */
export function endStage(
  stage: Stage,
  at: string,
  failure?: StageOutcome["failure"],
): StageEvent {
  return { type: "stageEnded", stage, failure, seconds: 0, at };
}

/** `plan --json` prints `name`, so it must never change. `words` is the text for people. */
export interface EventName {
  name: string;
  words: string;
}

const NAMES = {
  admitted: { name: "admitted", words: "create" },
  started: { name: "started", words: "start" },
  scaled: { name: "scaled", words: "scale" },
  slept: { name: "slept", words: "go idle" },
  retried: { name: "retried", words: "retry" },
  updated: { name: "updated", words: "update" },
  moveCancelled: { name: "stayed", words: "cancel the move" },
  stopped: { name: "stopped", words: "stop" },
  retired: { name: "retired", words: "retire" },
  resumed: { name: "revived", words: "resume" },
  weightsLost: { name: "weightsLost", words: "note the missing weights" },
  weightsFound: { name: "weightsFound", words: "note the restored weights" },
  evaluationAsked: { name: "evaluationAsked", words: "start an evaluation" },
  evaluationCancelled: {
    name: "evaluationCancelled",
    words: "cancel the evaluation",
  },
  sourceEnded: { name: "sourceEnded", words: "stop waiting for the source" },
  drained: { name: "drained", words: "stop waiting for open replies" },
  released: { name: "released", words: "free GPUs" },
  claimed: { name: "claimed", words: "claim" },
  unclaimed: { name: "unclaimed", words: "drop the claim" },
  failed: { name: "failed", words: "fail" },
};

export function nameOfEvent(
  event: RecordEvent | { type: "admitted" },
): EventName {
  if (event.type === "stageEnded") {
    return event.failure && !event.results
      ? NAMES.failed
      : STAGES[event.stage].event;
  }
  if (event.type === "noted") {
    return NOTES[event.field];
  }
  if (event.type === "stopped" && event.retired) {
    return NAMES.retired;
  }
  return event.type === "claimed" && !event.claim
    ? NAMES.unclaimed
    : NAMES[event.type];
}
