// Applies an event to a record.
import { pick } from "es-toolkit";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";
import { type Attempt, isScaled, newAttempt } from "./attempt.ts";
import { afterStage, replaceAttempt, requireOpenAttempt } from "./end-stage.ts";
import type { RecordEvent } from "./events.ts";
import { byName, covers, heldServices } from "./queries.ts";
import {
  type Change,
  type SubmissionRecord,
  mainAttempt,
  pendingOrFailed,
  withState,
} from "./record.ts";
import {
  resume,
  retry,
  scale,
  start,
  startEvaluation,
  startRestore,
} from "./start-attempt.ts";

export interface Admission extends Fingerprinted<ModelSubmission> {
  id: string;
  file: string;
  at: string;
  model?: SubmissionRecord["model"];
  weights?: Attempt["weights"];
  resubmitted_by?: string;
  file_fingerprint?: string;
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
    file_fingerprint: identity.fingerprint,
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
  const keepsIdleMinutes =
    submission.idle_minutes === mainAttempt(record).submission.idle_minutes;
  return {
    ...record,
    file,
    is_woken: keepsIdleMinutes ? record.is_woken : undefined,
    serving: edit(record.serving),
    candidate: edit(record.candidate),
    restart: edit(record.restart),
    evaluating: edit(record.evaluating),
    last: edit(record.last),
  };
}

function lastOf(record: SubmissionRecord): Attempt {
  return { ...mainAttempt(record), claim: undefined, endpoint: undefined };
}

/** Stops a deployed version in such a way that it can resume. */
function suspend(
  record: SubmissionRecord,
  status: "displaced" | "idle",
): SubmissionRecord {
  if (record.status !== "deployed") {
    return record;
  }
  const { deployed_at, candidate } = record;
  const last = lastOf(record);
  return withState(record, { status, last, deployed_at, candidate });
}

/** A version that was waiting for more replicas gets them when it wakes. */
function sleep(record: SubmissionRecord, at: string): SubmissionRecord {
  const idle = {
    ...suspend(record, "idle"),
    idle_since: at,
    idle_under: pick(mainAttempt(record).submission, [
      "idle_minutes",
      "pinned",
    ]),
    is_woken: undefined,
  };
  const { candidate } = idle;
  return candidate && isScaled(candidate)
    ? scale(idle, candidate.submission, at)
    : idle;
}

function stop(
  record: SubmissionRecord,
  event: Extract<RecordEvent, { type: "stopped" }>,
): SubmissionRecord {
  if (event.stop.status === "displaced") {
    return suspend(record, "displaced");
  }
  const stopped = {
    ...withState(record, { ...event.stop, last: lastOf(record) }),
    is_woken: undefined,
  };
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

function transition(
  record: SubmissionRecord,
  event: RecordEvent,
): SubmissionRecord {
  switch (event.type) {
    case "stageEnded":
      return afterStage(record, event);
    case "started":
      return start(record, newAttempt(event.submission, event.at));
    case "scaled":
      return scale(record, event.submission, event.at);
    case "slept":
      return sleep(record, event.at);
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
    case "released": {
      const { service: name, remaining: replicas = 0 } = event;
      const leaving = record.leaving
        .map((one) => (one.name === name ? { ...one, replicas } : one))
        .filter((one) => one.replicas > 0);
      return { ...record, leaving };
    }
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

/** Returns the next record. Any service, or replicas of one, that the record stops holding are added to `leaving`. */
export function applyEvent(
  before: SubmissionRecord,
  event: RecordEvent,
): SubmissionRecord {
  const after = transition(before, event);
  const held = byName(heldServices(after));
  const leaving = [
    ...byName([...after.leaving, ...heldServices(before)]).values(),
  ].filter((service) => !covers(held, service));
  if (after.serving?.service.name === before.serving?.service.name) {
    return { ...after, leaving };
  }
  // What was seen of one service says nothing of the next.
  const used_at = after.use?.used_at;
  const use = used_at === undefined ? undefined : { used_at };
  return { ...after, leaving, use, unhealthy: undefined };
}
