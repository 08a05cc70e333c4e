// The changes that can be made to a version's record.
import { isEqual, pick, without } from "es-toolkit";
import type { Endpoint } from "#serving/manifest/endpoint.ts";
import { replicaFieldsOf } from "#spec/submission/replicas.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import {
  type Attempt,
  endpointOf,
  hasPassed,
  isScaled,
  newAttempt,
} from "./attempt.ts";
import {
  type Change,
  type Reason,
  type SubmissionRecord,
  isDeployed,
  isEvaluating,
  openAttempt,
} from "./record.ts";
import type { Stage } from "./stages.ts";

export interface Event<Subject = SubmissionRecord> {
  /** What plans and commit messages call it. */
  name: string;
  /** It changes nothing that a report shows. */
  isQuiet?: boolean;
  apply: (subject: Subject) => Subject;
}

type Fields = Partial<SubmissionRecord>;

/** The stages that give a version its GPUs and a running server. */
const STARTING: Stage[] = ["render", "deploy"];
const STOPPED = {
  move: undefined,
  deployed_at: undefined,
  woken_at: undefined,
  standby_until: undefined,
  routing_failure: undefined,
  failing_since: undefined,
};

export function change(
  name: string,
  fieldsOf: (record: SubmissionRecord) => Fields,
): Event {
  return { name, apply: (record) => ({ ...record, ...fieldsOf(record) }) };
}

export function note(name: string, fields: Fields): Event {
  return change(name, () => fields);
}

export function noteChanges(changes: Change[]): Event {
  return note("note the commit or pull request", { changes });
}

export function quietly(event: Event): Event {
  return { ...event, isQuiet: true };
}

/** Changes the attempt whose task is next. */
export function changeTask(
  name: string,
  fieldsOf: (attempt: Attempt) => Partial<Attempt>,
  choose: (record: SubmissionRecord) => Attempt | undefined = openAttempt,
): Event {
  return change(name, (record) => {
    const attempt = choose(record);
    const slot = attempt === record.main ? "main" : "move";
    return attempt ? { [slot]: { ...attempt, ...fieldsOf(attempt) } } : {};
  });
}

export type Admission = Pick<SubmissionRecord, "id" | "file" | "fingerprint"> &
  Fields;

/** The record of a new version, preview or reference. */
export function admit(
  identity: Admission,
  main: Attempt,
  created_at = main.started_at,
): SubmissionRecord {
  const file_fingerprint = identity.fingerprint;
  return {
    file_fingerprint,
    changes: [],
    ...identity,
    created_at,
    wish: "serve",
    main,
  };
}

/** The main attempt, without an evaluation that someone asked for. */
function withoutEvaluation(record: SubmissionRecord): Attempt {
  const { main } = record;
  const { todo, claim, source } = main;
  return isEvaluating(record)
    ? {
        ...main,
        todo: without(todo, "evaluate"),
        claim: todo[0] === "evaluate" ? undefined : claim,
        source: source?.needs ? undefined : source,
      }
    : main;
}

/** The main attempt once nothing is being done for it. One that has not passed keeps its task, to show where it stopped. */
function atRest(record: SubmissionRecord): Attempt {
  const main = {
    ...withoutEvaluation(record),
    claim: undefined,
    endpoint: undefined,
  };
  return record.passed_at
    ? { ...main, todo: [], tries: 1, failure: undefined }
    : main;
}

/** Takes the version through every stage. If it has a service, that keeps serving meanwhile. */
export function start(submission: ModelSubmission, at: string): Event {
  return change("start", (record) => {
    const main = withoutEvaluation(record);
    const attempt = newAttempt(submission, at, main);
    return record.deployed_at && (main.endpoint ?? !main.failure)
      ? { main, move: attempt, score_failure: undefined }
      : {
          ...STOPPED,
          wish: "serve",
          reason: undefined,
          main: { ...attempt, weights: main.weights },
          passed_at: undefined,
          // It is scored again, so that the current minimum applies.
          score: undefined,
          score_failure: undefined,
        };
  });
}

/** Another try at a failed attempt, which keeps its place in the queue. One that has its results keeps those. */
export function retry(slot: "main" | "move", tries: number): Event {
  return change("retry", (record) => {
    const failed = record[slot] ?? record.main;
    const { submission, started_at, todo, weights } = failed;
    const isMeasured = slot === "main" ? record.passed_at : isScaled(failed);
    const again = isMeasured
      ? {
          ...failed,
          todo: todo[0] === "deploy" ? STARTING : todo,
          failure: undefined,
        }
      : {
          ...newAttempt(submission, started_at, failed),
          weights: slot === "main" ? weights : undefined,
        };
    return { [slot]: { ...again, tries } };
  });
}

/**
 * Brings back a version that has passed, and measures nothing. With the `endpoint` of its running service it serves at once.
 * Otherwise its service is started, after a look for its weights if they `mayBeGone`.
 */
export function resume(
  at: string,
  { endpoint, mayBeGone }: { endpoint?: Endpoint; mayBeGone?: boolean },
): Event {
  const todo: Stage[] = mayBeGone ? ["check", "upload", ...STARTING] : STARTING;
  return change("resume", (record) => ({
    wish: "serve",
    reason: undefined,
    standby_until: undefined,
    main: {
      ...atRest(record),
      endpoint: endpointOf(record.main, endpoint),
      todo: endpoint ? [] : todo,
    },
    deployed_at: record.deployed_at ?? (endpoint && at),
    woken_at: record.wish === "sleep" ? at : record.woken_at,
  }));
}

/** Gives the version other replicas of the same service. To grow, a deployed one keeps serving while a move waits for the GPUs and the pods. */
export function scale(submission: ModelSubmission, started_at: string): Event {
  return change("scale", (record) => {
    const main = withoutEvaluation(record);
    const { service, measured_replicas = service?.replicas } = main;
    const { replicas, scaling } = replicaFieldsOf(submission.serving.replicas);
    const scaled = {
      ...main,
      submission,
      service: service && { ...service, replicas, scaling },
      measured_replicas,
    };
    const task = {
      todo: STARTING,
      started_at,
      tries: 1,
      claim: undefined,
      failure: undefined,
    };
    const grows = replicas > (service?.replicas ?? 0);
    if (grows && isDeployed(record)) {
      return { main, move: { ...scaled, ...task, endpoint: undefined } };
    }
    // One that is starting has been given GPUs for its former replicas only.
    const queues =
      grows && record.wish === "serve" && main.todo[0] === "deploy";
    return { main: { ...scaled, ...(queues && task) }, move: undefined };
  });
}

/** For a rename, or an edit that needs no other service. Each attempt keeps the `serving` section that its service was built from. */
export function update(file: string, submission: ModelSubmission): Event {
  const edited = (attempt: Attempt): Attempt => ({
    ...attempt,
    submission: { ...submission, serving: attempt.submission.serving },
    source: isEqual(submission.evaluation, attempt.submission.evaluation)
      ? attempt.source
      : undefined,
  });
  return change("update", ({ main, move, woken_at }) => ({
    file,
    main: edited(main),
    move: move && edited(move),
    woken_at:
      submission.idle_minutes === main.submission.idle_minutes
        ? woken_at
        : undefined,
  }));
}

export function stop(wish: "off" | "gone", reason: Reason): Event {
  return change("stop", (record) => ({
    ...STOPPED,
    wish,
    reason,
    main: atRest(record),
  }));
}

export function retire(why: string, at: string): Event {
  return change("retire", (record) => ({
    ...stop("off", "retired").apply(record),
    retired: { at, why },
    battles_before: null,
    passed_checkpoint: undefined,
  }));
}

export function standBy(standby_until: string): Event {
  return change("stand by", (record) => ({
    ...STOPPED,
    wish: "standby",
    standby_until,
    main: { ...atRest(record), endpoint: record.main.endpoint },
  }));
}

/** A version that was waiting for more replicas gets them when it wakes. */
export function sleep(at: string): Event {
  return change("go idle", (record) => {
    const { main, move } = record;
    const idle: SubmissionRecord = {
      ...record,
      wish: "sleep",
      main: atRest(record),
      idle_since: at,
      idle_under: pick(main.submission, ["idle_minutes", "pinned"]),
      woken_at: undefined,
    };
    return move && isScaled(move)
      ? scale(move.submission, at).apply(idle)
      : idle;
  });
}

export const YIELD = change("make room", (record) => ({
  wish: "yield",
  main: atRest(record),
}));
export const CANCEL_MOVE = note("cancel the move", { move: undefined });
export const CANCEL_EVALUATION = change("cancel the evaluation", (record) => ({
  main: withoutEvaluation(record),
}));
export const UNCLAIM = changeTask("drop the claim", () => ({
  claim: undefined,
}));

/** The version keeps serving, whatever the result. One that is moving is evaluated on its new service. */
export const ASK_FOR_EVALUATION = change(
  "start an evaluation",
  ({ main, move }) =>
    move && !move.failure
      ? {
          move: {
            ...move,
            is_evaluation_due: hasPassed(move, "evaluate") || undefined,
          },
        }
      : {
          main: {
            ...main,
            todo: [...main.todo, "evaluate"],
            source: undefined,
          },
        },
);
export const LOSE_WEIGHTS = change("note the missing weights", ({ main }) => ({
  main: { ...main, todo: ["upload", ...main.todo] },
}));
export const FIND_WEIGHTS = change("note the restored weights", ({ main }) => ({
  main: {
    ...main,
    todo: without(main.todo, "upload"),
    tries: 1,
    failure: undefined,
  },
}));
