// What can happen to a record, and what each event is called.
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Attempt, Failure, StageResults } from "./attempt.ts";
import type { History, Stop, SubmissionRecord } from "./record.ts";
import { STAGES, type Stage } from "./stages.ts";

/** How a stage ended. */
export interface StageOutcome {
  /** Warnings are added to the attempt's, and other results replace its own. */
  results?: Partial<StageResults>;
  failure?: Omit<Failure, "stage">;
  /** Set by the check. */
  model?: SubmissionRecord["model"];
  /** A later stage that has nothing left to do. */
  skips?: Stage;
}

export interface StageEvent extends StageOutcome {
  type: "stageEnded";
  stage: Stage;
  seconds: number;
  at: string;
}

/** The fields that an event may simply set, with that event's name and words. */
const NOTES = {
  publication: { name: "published", words: "note the Hub repo" },
  score: { name: "scored", words: "note the score" },
  score_failure: { name: "scoringFailed", words: "note a scoring failure" },
  passed_checkpoint: {
    name: "passedCheckpoint",
    words: "pass the battle checkpoint",
  },
  battles_before: { name: "budgetRenewed", words: "start a new battle budget" },
  changes: { name: "attributed", words: "note the commit or pull request" },
} satisfies Partial<Record<keyof History, EventName>>;

type Note = {
  [Field in keyof typeof NOTES]: { field: Field; value: History[Field] };
}[keyof typeof NOTES];

export type RecordEvent =
  | StageEvent
  /** A new attempt, from the check on. A version that serves goes on serving meanwhile. */
  | { type: "started"; submission: ModelSubmission; at: string }
  /** Another try at a failed attempt, which keeps its place in the queue. */
  | { type: "retried" }
  /** The file was renamed, or edited in fields that need no other service. */
  | { type: "updated"; file: string; submission: ModelSubmission }
  | { type: "moveCancelled" }
  /** `retired` is set where the policy or the battles stop the version. */
  | {
      type: "stopped";
      stop: Stop | { status: "displaced" };
      retired?: History["retired"];
    }
  | { type: "resumed" }
  /** The pods of a service that was leaving are gone. */
  | { type: "released"; service: string }
  /** No claim frees the attempt. `interrupted` counts that as a try. */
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

/** For a stage that the planner ends, with no work done. */
export function endStage(
  stage: Stage,
  at: string,
  failure?: StageOutcome["failure"],
): StageEvent {
  return { type: "stageEnded", stage, failure, seconds: 0, at };
}

/** `name` is what `plan --json` prints, so it never changes. */
export interface EventName {
  name: string;
  words: string;
}

const NAMES = {
  admitted: { name: "admitted", words: "create" },
  started: { name: "started", words: "start" },
  retried: { name: "retried", words: "retry" },
  updated: { name: "updated", words: "update" },
  moveCancelled: { name: "stayed", words: "cancel the move" },
  stopped: { name: "stopped", words: "stop" },
  retired: { name: "retired", words: "retire" },
  resumed: { name: "revived", words: "resume" },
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
