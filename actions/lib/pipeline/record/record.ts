// One version of a submission: what is wanted of it, and what is known of it. record-file.ts has the stored form.
import { z } from "zod";
import type { Endpoint } from "#serving/manifest/endpoint.ts";
import type { Service } from "#serving/manifest/service.ts";
import { scoreSchema } from "#serving/score/result.ts";
import { type Attempt, attemptSchema } from "./attempt.ts";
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
  /** Set only on a reference, which measures these weights on these texts and cases. A preview's files are at its commit `head`. */
  reference: sourceSchema
    .pick({ weights: true, setup: true, texts: true, cases: true })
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

export const wishSchema = z.object({
  /**
   * serve: takes traffic, or is on its way to that. standby: keeps its service, but takes no traffic.
   * sleep: stopped for lack of requests. yield: stopped to make room for its successor, and resumes if that fails.
   * off: stopped, and keeps its weights. gone: torn down, so gc may delete its weights.
   */
  wish: z.enum(["serve", "standby", "sleep", "yield", "off", "gone"]),
  /** Why the version is off or gone. */
  reason: z
    .enum([
      "paused",
      "retired",
      "removed",
      "replaced",
      "previewed",
      "expired",
      "withdrawn",
      "unneeded",
    ])
    .optional(),
});

export const historySchema = z.object({
  /** When the version passed its gates. It then comes back without being measured again. */
  passed_at: z.iso.datetime().optional(),
  /** When it began to answer for its file. It keeps this while it sleeps or yields. */
  deployed_at: z.iso.datetime().optional(),
  /** An attempt on another service, or with more replicas, while the main one goes on serving. */
  move: attemptSchema.optional(),
  /** The version that had the file's whole name before this one. It is a canary's other side. */
  predecessor: z.string().optional(),
  standby_until: z.iso.datetime().optional(),
  /** The fingerprint of what its file says by itself. Absent until a release that takes defaults from the model has seen that file. */
  file_fingerprint: z.string().optional(),
  /** Why the gateways could not be told that the version is deployed. */
  routing_failure: z.string().optional(),
  /** Set while the gateways' notes say that it fails most of its requests. */
  failing_since: z.iso.datetime().optional(),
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
  idle_since: z.iso.datetime().optional(),
  /** The file's idle settings when the version went idle. A file that allows more minutes wakes it. */
  idle_under: z
    .object({ idle_minutes: z.number().optional(), pinned: z.boolean() })
    .optional(),
  /** Set from a wake until the version next stops. Its successor takes it over. */
  woken_at: z.iso.datetime().optional(),
  /** The version's place in a redeploy of many services. */
  upgrade: z.enum(["queued", "moving", "halted"]).optional(),
  /** Its GPU hours and its last request on services that it has left. The others keep their own count. */
  gpu_hours: z.number().optional(),
  used_at: z.iso.datetime().optional(),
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

export type Change = z.infer<typeof changeSchema>;
export type Reason = NonNullable<z.infer<typeof wishSchema>["reason"]>;
export type Status =
  "pending" | "deployed" | "failed" | "inactive" | "torndown";

export type SubmissionRecord = z.infer<typeof identitySchema> &
  z.infer<typeof wishSchema> &
  z.infer<typeof historySchema> & { main: Attempt };

export type RunningAttempt = Attempt & { service: Service; endpoint: Endpoint };
export type DeployedRecord = SubmissionRecord & {
  main: RunningAttempt;
  deployed_at: string;
};

/** True for a version that takes traffic. */
export function isDeployed(record: SubmissionRecord): record is DeployedRecord {
  const { wish, deployed_at, main } = record;
  return (
    wish === "serve" && deployed_at !== undefined && main.endpoint !== undefined
  );
}

/** The status that files, JSON output and the leaderboard show. */
export function statusOf(record: SubmissionRecord): Status {
  if (record.wish !== "serve") {
    return record.wish === "gone" ? "torndown" : "inactive";
  }
  if (isDeployed(record)) {
    return "deployed";
  }
  return record.main.failure ? "failed" : "pending";
}

/** The attempts that want a service. A version that sleeps or yields may still have a move. */
export function liveAttempts({
  wish,
  main,
  move,
}: SubmissionRecord): Attempt[] {
  return [
    ...(wish === "serve" || wish === "standby" ? [main] : []),
    ...(move ? [move] : []),
  ];
}

/** The attempt for the submission file's current content. */
export function latestAttempt({ main, move }: SubmissionRecord): Attempt {
  return move ?? main;
}

/** The attempt whose task is next. A version has one task at a time, so one that is claimed goes first. */
export function openAttempt(record: SubmissionRecord): Attempt | undefined {
  const open = liveAttempts(record).filter(
    ({ todo, failure }) => todo.length > 0 && !failure,
  );
  return open.find(({ claim }) => claim) ?? open[0];
}

/** True while a deployed version waits for an evaluation that someone asked for. */
export function isEvaluating({ passed_at, main }: SubmissionRecord): boolean {
  return passed_at !== undefined && main.todo.includes("evaluate");
}

/** True while a version has a task, other than an evaluation that someone asked for. */
export function isChanging(record: SubmissionRecord): boolean {
  const open = openAttempt(record);
  return (
    open !== undefined && !(isEvaluating(record) && open.todo[0] === "evaluate")
  );
}

export function failedAttempt(record: SubmissionRecord): Attempt | undefined {
  return liveAttempts(record).find(({ failure }) => failure);
}

/** True from when a version goes idle until it serves again. */
export function isIdle(record: SubmissionRecord): boolean {
  const { wish, woken_at } = record;
  return (
    wish === "sleep" ||
    (wish === "serve" && woken_at !== undefined && !isDeployed(record))
  );
}

export function hasFailedToWake(record: SubmissionRecord): boolean {
  return record.woken_at !== undefined && statusOf(record) === "failed";
}

/** A preview or a reference. It gets no version number and no traffic, and its manifest is not committed. */
export function isTemporary({ preview, reference }: SubmissionRecord): boolean {
  return (preview ?? reference) !== undefined;
}

/** Whether the version may have values that its file leaves out, from before defaults came from the model. */
export function hasFormerDefaults(record: SubmissionRecord): boolean {
  return record.file_fingerprint !== record.fingerprint;
}
