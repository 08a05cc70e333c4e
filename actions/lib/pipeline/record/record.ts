// What happened to one version of a submission, in memory. record-file.ts has the stored form.
import { z } from "zod";
import { serviceSchema } from "#serving/manifest/service.ts";
import { scoreSchema } from "#serving/score/result.ts";
import type { Attempt, Failure, PassedAttempt } from "./attempt.ts";
import { preflightSchema } from "./preflight-schema.ts";
import { sourceSchema } from "./source.ts";

export const identitySchema = z.object({
  id: z.string(),
  /** The submission file. An edit of it replaces this version with the next. */
  file: z.string(),
  fingerprint: z.string(),
  created_at: z.iso.datetime(),
  /** The run that created this version for a resubmit request, with no edit to the file. */
  resubmitted_by: z.string().optional(),
  /** Set only on a preview, which tests the file `path` at a pull request's commit `head`. */
  preview: z
    .object({
      pull: z.int(),
      head: z.string(),
      path: z.string(),
      run: z.string(),
      expires_at: z.iso.datetime(),
    })
    .optional(),
  /** Set only on a reference, which measures these weights on these texts. A preview's texts are at its commit `head`. */
  reference: sourceSchema
    .pick({ weights: true, texts: true })
    .extend({ head: z.string().optional() })
    .optional(),
  /** The model's commit and size. The first check sets them, which pins the commit. */
  model: preflightSchema.shape.model.optional(),
});

/** A commit that started or stopped a version. */
const changeSchema = z.object({
  effect: z.enum(["start", "stop"]),
  commit: z.string(),
  /** Null for a direct push, and absent until GitHub has been asked. */
  pull: z.object({ number: z.int(), author: z.string() }).nullable().optional(),
});

/** What the service's counters have shown. */
const useSchema = z.object({
  /** The last reading that differed from the one before: the work done by each vLLM process. */
  counters: z.record(z.string(), z.number()).optional(),
  /** The service is known to have had no user's request since then. */
  quiet_since: z.iso.datetime().optional(),
  /** When a reading last showed a user's request. */
  used_at: z.iso.datetime().optional(),
});

/** The fields that a record has in every state. */
export const historySchema = z.object({
  /** The fingerprint of what its file says by itself. Absent until a release that takes defaults from the model has seen that file. */
  file_fingerprint: z.string().optional(),
  /** Services that the version no longer uses. Their GPUs count as held until their pods are gone. A live service is here while it has more pods than it needs. */
  leaving: z.array(serviceSchema),
  /** The service in `leaving` that an edit has replaced. It is not deleted until its replies have ended, or `until`. */
  draining: z
    .object({ service: z.string(), url: z.string(), until: z.iso.datetime() })
    .optional(),
  /** The result of the last try to publish the weights on the Hub. */
  publication: z
    .object({ repo: z.string(), failure: z.string().optional() })
    .optional(),
  score: scoreSchema.optional(),
  score_failure: z
    .object({ message: z.string(), tries: z.int(), at: z.iso.datetime() })
    .optional(),
  /** The last retirement. */
  retired: z.object({ at: z.iso.datetime(), why: z.string() }).optional(),
  /** Battles before the last retirement, which the next battle budget ignores. Null until counted. */
  battles_before: z.int().nullable().optional(),
  passed_checkpoint: z.boolean().optional(),
  use: useSchema.optional(),
  idle_since: z.iso.datetime().optional(),
  /** What its file said then. A file that allows more minutes wakes it. */
  idle_under: z
    .object({ idle_minutes: z.number().optional(), pinned: z.boolean() })
    .optional(),
  /** Set from a wake until the version next stops. */
  is_woken: z.boolean().optional(),
  /** Set while the last look at its service found a fault. With `answers`, some replicas still serve. */
  unhealthy: z
    .object({
      since: z.iso.datetime(),
      cause: z.string(),
      answers: z.boolean(),
    })
    .optional(),
  /** The version's place in a redeploy of many services. */
  upgrade: z.enum(["queued", "moving", "halted"]).optional(),
  /** The GPU hours that the version had used when its share of GPUs last changed. */
  gpu_time: z.object({ hours: z.number(), at: z.iso.datetime() }).optional(),
  /** Set until the store has shown that no lost record had this id. Until then, the version is not stressed. */
  provisional_id: z.boolean().optional(),
  changes: z.array(changeSchema),
  /** The last change. `is_unreported` stays set until GitHub shows it, so reports catch up after any outage. */
  updated: z
    .object({
      run: z.string(),
      at: z.iso.datetime(),
      is_unreported: z.boolean().optional(),
    })
    .optional(),
  /** A digest of the GitHub Deployment that was last written, which saves reading it again. */
  reported_deployment: z.string().optional(),
});

export const stopSchema = z.discriminatedUnion("status", [
  z.object({
    status: z.literal("inactive"),
    reason: z.enum(["paused", "retired"]),
  }),
  z.object({
    status: z.literal("torndown"),
    reason: z.enum([
      "removed",
      "replaced",
      "retired",
      "previewed",
      "expired",
      "withdrawn",
      "unneeded",
    ]),
  }),
]);

export type Stop = z.infer<typeof stopSchema>;
export type Change = z.infer<typeof changeSchema>;
export type Use = z.infer<typeof useSchema>;
export type History = z.infer<typeof historySchema>;

/** Forbids the fields of the other states, so that a state has only the ones that it lists. */
type Only<Fields> = Fields & {
  [
    Key in Exclude<
      | "serving"
      | "candidate"
      | "restart"
      | "restore"
      | "evaluating"
      | "last"
      | "deployed_at"
      | "reason",
      keyof Fields
    >
  ]?: undefined;
};

/** The fields of a version that has passed. Its `candidate` is an attempt to move to another service, or to scale its own. */
interface HasPassed {
  deployed_at: string;
  candidate?: Attempt;
}

export type State =
  | Only<{ status: "pending"; candidate: Attempt & { failure?: undefined } }>
  | Only<{ status: "failed"; candidate: Attempt & { failure: Failure } }>
  /** `restore` stores the serving attempt's weights again, after the store lost them. It ends with its upload stage. `evaluating` is an evaluation that someone asked for. */
  | Only<
      {
        status: "deployed";
        serving: PassedAttempt;
        restore?: Attempt;
        evaluating?: Attempt;
      } & HasPassed
    >
  /** Stopped to free GPUs for its successor or its own candidate. Resumes if that replacement fails. */
  | Only<{ status: "displaced"; last: Attempt } & HasPassed>
  /** Stopped for lack of requests. Resumes when it is woken. */
  | Only<{ status: "idle"; last: Attempt } & HasPassed>
  /** Starting its old service again after it was displaced or idle. That restart can fail too. */
  | Only<{ status: "resuming"; restart: Attempt } & HasPassed>
  | Only<Stop & { last: Attempt }>;

export type SubmissionRecord = z.infer<typeof identitySchema> & History & State;

export type DeployedRecord = SubmissionRecord & { status: "deployed" };

/** The state of a version that has not passed yet. */
export function pendingOrFailed(candidate: Attempt): State {
  const { failure } = candidate;
  return failure
    ? { status: "failed", candidate: { ...candidate, failure } }
    : { status: "pending", candidate: { ...candidate, failure } };
}

export function withState(
  record: SubmissionRecord,
  state: State,
): SubmissionRecord {
  const empty = {
    serving: undefined,
    candidate: undefined,
    restart: undefined,
    restore: undefined,
    evaluating: undefined,
    last: undefined,
    deployed_at: undefined,
    reason: undefined,
  };
  return { ...record, ...empty, ...state };
}

/** The attempt that serves or last served. For a version that has not passed, its candidate. */
export function mainAttempt(state: State): Attempt {
  return state.status === "pending" || state.status === "failed"
    ? state.candidate
    : (state.serving ?? state.restart ?? state.last);
}

/** The attempt for the submission file's current content. */
export function latestAttempt(state: State): Attempt {
  return state.candidate ?? mainAttempt(state);
}

/** The attempt that has stages left to do. */
export function openAttempt({
  restart,
  restore,
  candidate,
  evaluating,
}: State): Attempt | undefined {
  return [restart, restore, candidate, evaluating].find(
    (attempt) => attempt && !attempt.failure,
  );
}

/** True while a version has stages left, other than an evaluation that someone asked for. */
export function isChanging({ restart, restore, candidate }: State): boolean {
  return [restart, restore, candidate].some(
    (attempt) => attempt && !attempt.failure,
  );
}

/** The attempt that a retry would repeat. */
export function failedAttempt({
  restart,
  candidate,
}: State): Attempt | undefined {
  return [restart, candidate].find((attempt) => attempt?.failure);
}

/** The status that files, JSON output and the leaderboard show. */
export function publicStatus(
  state: State,
): Exclude<State["status"], "displaced" | "idle" | "resuming"> {
  if (state.status === "resuming") {
    return state.restart.failure ? "failed" : "pending";
  }
  return state.status === "displaced" || state.status === "idle"
    ? "inactive"
    : state.status;
}

/** True for a version that is neither serving nor starting: torn down, inactive, displaced or idle. */
export function isStopped({ last }: State): boolean {
  return last !== undefined;
}

export function hasFailedToWake({
  is_woken,
  restart,
}: SubmissionRecord): boolean {
  return is_woken === true && restart?.failure !== undefined;
}

/** True for a deployed version whose service did not answer when it was last looked at. */
export function isDown({ unhealthy }: History): boolean {
  return unhealthy?.answers === false;
}

/** A preview or a reference. It gets no version number and no traffic, and its manifest is not committed. */
export function isTemporary({ preview, reference }: SubmissionRecord): boolean {
  return (preview ?? reference) !== undefined;
}

/** Whether the version may have values that its file leaves out, from before defaults came from the model. */
export function hasFormerDefaults(record: SubmissionRecord): boolean {
  return record.file_fingerprint !== record.fingerprint;
}
