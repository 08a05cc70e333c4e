import type { Score } from "../../serving/score/result.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "../../spec/submission/submission.ts";
import {
  byName,
  hasPassed,
  heldServices,
  isDisplaced,
  latestAttempt,
  openAttempt,
} from "./attempts.ts";
import type { Attempt, Change, SubmissionRecord } from "./record.ts";
import { stageChanges, type StageEvent } from "./stage-events.ts";

type StopAs<Status> = Pick<
  Extract<SubmissionRecord, { status: Status; reason: string }>,
  "status" | "reason"
>;
export type Stop = StopAs<"inactive"> | StopAs<"torndown">;

export type RecordEvent =
  | StageEvent
  /** A fresh attempt, from the check on. A version that serves goes on doing so meanwhile. */
  | { type: "started"; submission: ModelSubmission; at: string }
  /** Another try at a failed attempt, which keeps its place in the queue. */
  | { type: "retried" }
  /** The file has another name, or other fields that need no other service. */
  | { type: "updated"; file: string; submission: ModelSubmission }
  | { type: "stayed" }
  | ({ type: "stopped" } & Stop)
  /** A displaced version returns to the service that it had. */
  | { type: "revived" }
  | { type: "released"; service: string }
  | { type: "claimed"; claim: NonNullable<Attempt["claim"]> }
  | { type: "unclaimed"; interrupted: boolean }
  | { type: "published"; publication: SubmissionRecord["publication"] }
  | { type: "scored"; score: Score }
  | { type: "scoringFailed"; message: string; at: string }
  | { type: "passedCheckpoint" }
  | { type: "retired"; at: string; why: string }
  | { type: "budgetRenewed"; battles: number }
  | { type: "attributed"; change: Change }
  | { type: "traced"; commit: string; pull: Change["pull"] };

export interface Admission extends Fingerprinted<ModelSubmission> {
  id: string;
  file: string;
  at: string;
  model?: SubmissionRecord["model"];
  resubmitted_by?: string;
  changes?: Change[];
}

/** Names every field, so that spreading it over a record leaves nothing of an earlier attempt. */
function freshAttempt(
  submission: ModelSubmission,
  started_at: string,
  tries = 1,
): Omit<Attempt, "weights"> {
  return {
    submission,
    started_at,
    tries,
    stages: [],
    warnings: [],
    claim: undefined,
    service: undefined,
    sample_prompt: undefined,
    weights_reused: undefined,
    weights_copied_from: undefined,
    engine: undefined,
    endpoint: undefined,
    stress: undefined,
    failure: undefined,
  };
}

/** The record of a new version. */
export function admit({
  at,
  submission,
  changes = [],
  ...identity
}: Admission): SubmissionRecord {
  return {
    format_version: 1,
    status: "pending",
    ...identity,
    created_at: at,
    ...freshAttempt(submission, at),
    leaving: [],
    changes,
  };
}

function withStatus(
  record: SubmissionRecord,
  status: "pending" | "deployed",
): SubmissionRecord {
  const { reason: _, ...rest } = { reason: undefined, ...record };
  return { ...rest, status };
}

function changeOpenAttempt(
  record: SubmissionRecord,
  change: (attempt: Attempt) => Partial<Attempt>,
): SubmissionRecord {
  const attempt = openAttempt(record);
  if (attempt === undefined) {
    throw new RangeError(
      `${record.id} is ${record.status}, with no stage left to do`,
    );
  }
  return attempt === record
    ? { ...record, ...change(attempt) }
    : { ...record, move: { ...attempt, ...change(attempt) } };
}

function afterStage(
  before: SubmissionRecord,
  event: StageEvent,
): SubmissionRecord {
  const model = event.type === "checked" ? event.preflight.model : before.model;
  const record = {
    ...changeOpenAttempt(before, (attempt) => stageChanges(attempt, event)),
    model,
  };
  if (record.status === "pending") {
    if (record.failure) {
      return { ...record, status: "failed", failure: record.failure };
    }
    return hasPassed(record, "stress")
      ? {
          ...record,
          status: "deployed",
          deployed_at: record.deployed_at ?? event.at,
        }
      : record;
  }
  const { move } = record;
  return move && hasPassed(move, "stress")
    ? withStatus(
        { ...record, ...move, move: undefined, deployed_at: event.at },
        "deployed",
      )
    : record;
}

function start(record: SubmissionRecord, attempt: Attempt): SubmissionRecord {
  const isIncumbent =
    record.deployed_at !== undefined && record.status !== "failed";
  return isIncumbent
    ? { ...record, move: attempt, score_failure: undefined }
    : {
        ...withStatus(record, "pending"),
        ...attempt,
        move: undefined,
        deployed_at: undefined,
        // It is held against today's minimum, from its checkpoint if that still applies.
        score: undefined,
        score_failure: undefined,
      };
}

function retry(record: SubmissionRecord): SubmissionRecord {
  const { submission, started_at, tries } =
    record.status === "failed" ? record : latestAttempt(record);
  const attempt = freshAttempt(submission, started_at, tries + 1);
  return record.status === "failed"
    ? { ...withStatus(record, "pending"), ...attempt }
    : { ...record, move: attempt };
}

function update(
  record: SubmissionRecord,
  file: string,
  submission: ModelSubmission,
): SubmissionRecord {
  const keepServing = (attempt: Attempt): ModelSubmission => ({
    ...submission,
    serving: attempt.submission.serving,
  });
  const { move } = record;
  return {
    ...record,
    file,
    submission: keepServing(record),
    move: move && { ...move, submission: keepServing(move) },
  };
}

function stop(record: SubmissionRecord, end: Stop): SubmissionRecord {
  const stopped = { ...record, ...end, claim: undefined, endpoint: undefined };
  return isDisplaced(stopped)
    ? stopped
    : { ...stopped, move: undefined, deployed_at: undefined };
}

function transition(
  record: SubmissionRecord,
  event: RecordEvent,
): SubmissionRecord {
  switch (event.type) {
    case "checked":
    case "uploaded":
    case "rendered":
    case "deployed":
    case "stressed":
    case "failed":
      return afterStage(record, event);
    case "started":
      return start(record, freshAttempt(event.submission, event.at));
    case "retried":
      return retry(record);
    case "updated":
      return update(record, event.file, event.submission);
    case "stayed":
      return { ...record, move: undefined };
    case "stopped": {
      const { type: _, ...end } = event;
      return stop(record, end);
    }
    case "revived": {
      const stages = record.stages.filter(
        ({ stage }) => stage === "check" || stage === "upload",
      );
      return {
        ...withStatus(record, "pending"),
        stages,
        stress: undefined,
        tries: 1,
      };
    }
    case "released":
      return {
        ...record,
        leaving: record.leaving.filter(({ name }) => name !== event.service),
      };
    case "claimed":
      return changeOpenAttempt(record, () => ({ claim: event.claim }));
    case "unclaimed":
      return changeOpenAttempt(record, ({ tries }) => ({
        claim: undefined,
        tries: tries + Number(event.interrupted),
      }));
    case "published":
      return { ...record, publication: event.publication };
    case "scored":
      return { ...record, score: event.score, score_failure: undefined };
    case "scoringFailed": {
      const tries = (record.score_failure?.tries ?? 0) + 1;
      return {
        ...record,
        score_failure: { message: event.message, tries, at: event.at },
      };
    }
    case "passedCheckpoint":
      return { ...record, passed_checkpoint: true };
    case "budgetRenewed":
      return { ...record, battles_before: event.battles };
    case "retired": {
      const { at, why } = event;
      return {
        ...stop(record, { status: "inactive", reason: "retired" }),
        retired: { at, why },
        battles_before: null,
        passed_checkpoint: undefined,
      };
    }
    case "attributed":
      return { ...record, changes: [...record.changes, event.change] };
    case "traced":
      return {
        ...record,
        changes: record.changes.map((change) =>
          change.commit === event.commit
            ? { ...change, pull: event.pull }
            : change,
        ),
      };
  }
}

/** Whatever the event, a service that the record no longer holds is noted as leaving. */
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
