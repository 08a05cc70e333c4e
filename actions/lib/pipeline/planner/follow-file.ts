// Makes a file's own version match what the file says, and any request about it.

import { digestOf } from "#base/digest.ts";
import { InputError } from "#base/errors.ts";
import { MINUTE_MS } from "#base/units.ts";
import { switchesInPlace } from "#serving/manifest/cluster-spec.ts";
import { allowedGpus, gpusHeldBy } from "#serving/manifest/service.ts";
import { evaluationOptionsOf } from "#spec/settings/evaluation-schema.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { replicaFieldsOf } from "#spec/submission/replicas.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Attempt } from "../record/attempt.ts";
import {
  ASK_FOR_EVALUATION,
  CANCEL_MOVE,
  retry,
  scale,
  start,
  stop,
  update,
} from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { deployedNamed } from "../record/named.ts";
import {
  type SubmissionRecord,
  isDeployed,
  isEvaluating,
  latestAttempt,
  liveAttempts,
} from "../record/record.ts";
import type { Assignment } from "./assign-versions.ts";
import { bringBack, mayComeBack, resumption } from "./come-back.ts";
import { canWake, idleMinutesOf } from "./idle.ts";
import { versionsAmong } from "./previews.ts";
import { percentOf } from "./routes.ts";

function differ(a: unknown, b: unknown): boolean {
  return a !== b && digestOf(a) !== digestOf(b);
}

/** True if the version has passed on the service that the submission asks for, but with other replicas, which the policy allows. */
function canScale(
  { main, passed_at }: SubmissionRecord,
  { serving }: ModelSubmission,
  settings: Settings,
): boolean {
  const { submission, service } = main;
  const { replicas } = serving;
  const fields = replicaFieldsOf(replicas);
  const keepsKind = Boolean(fields.scaling) === Boolean(service?.scaling);
  return (
    passed_at !== undefined &&
    service !== undefined &&
    differ(replicas, submission.serving.replicas) &&
    (keepsKind ||
      (!service.is_scaling_fixed &&
        switchesInPlace(settings.clusters[service.cluster]) &&
        service.platform === "deployment")) &&
    !differ({ ...submission.serving, replicas }, serving) &&
    gpusHeldBy({ ...service, ...fields }) <=
      allowedGpus(service.cluster, settings)
  );
}

/** For a version that is stopped or stands by, and that its file asks for again. */
function restart(
  ledger: Ledger,
  { id, submission }: Assignment,
  settings: Settings,
): void {
  const { at } = ledger.stamp;
  if (canScale(ledger.get(id), submission, settings)) {
    ledger.apply(id, scale(submission, at));
  }
  const record = ledger.get(id);
  const hasSameService = !differ(
    record.main.submission.serving,
    submission.serving,
  );
  ledger.apply(
    id,
    hasSameService
      ? bringBack(record, ledger, settings)
      : start(submission, at),
    "start",
  );
}

/** A retry that someone asks for. A version that is on its way starts afresh, unless it has passed before. */
function retryNow(
  ledger: Ledger,
  { id, submission }: Assignment,
  settings: Settings,
): void {
  const record = ledger.get(id);
  const { main, move, passed_at } = record;
  if (passed_at && main.failure) {
    const event = main.endpoint
      ? retry("main", 1)
      : mayComeBack(record, settings)
        ? resumption(record, ledger, true)
        : start(submission, ledger.stamp.at);
    ledger.apply(id, event);
  }
  if (move ?? !passed_at) {
    const begin = canScale(record, submission, settings) ? scale : start;
    ledger.apply(id, begin(submission, ledger.stamp.at));
  }
}

export function followFile(
  ledger: Ledger,
  assignment: Assignment,
  settings: Settings,
): void {
  const { id, file, submission, requestType } = assignment;
  const { at } = ledger.stamp;
  const record = ledger.get(id);
  const { wish, reason, main } = record;
  const latest = latestAttempt(record);
  const isEdited = differ(latest.submission, submission);
  const isServingEdited =
    isEdited && differ(latest.submission.serving, submission.serving);

  if (
    record.file !== file ||
    (isEdited &&
      differ({ ...latest.submission, serving: submission.serving }, submission))
  ) {
    const edit = update(file, submission);
    // The pull request that changes a canary's share is told the new one.
    const isShifted =
      isDeployed(record) &&
      record.predecessor &&
      percentOf(record) !== percentOf(edit.apply(record));
    ledger.apply(id, edit, isShifted ? "start" : undefined);
  }
  if (!submission.active) {
    if (reason !== "paused" && reason !== "retired") {
      ledger.apply(id, stop("off", "paused"), "stop");
    }
  } else if (requestType === "redeploy") {
    ledger.apply(id, start(submission, at));
  } else if (reason ?? wish === "standby") {
    if (reason !== "retired" || submission.pinned) {
      restart(ledger, assignment, settings);
    }
  } else if (requestType === "retry") {
    retryNow(ledger, assignment, settings);
  } else if (
    isServingEdited &&
    !differ(main.submission.serving, submission.serving)
  ) {
    ledger.apply(id, CANCEL_MOVE, "start");
  } else if (
    isServingEdited ||
    (isEdited && latest.failure && !latest.endpoint)
  ) {
    const begin =
      canScale(record, submission, settings) && !main.failure ? scale : start;
    ledger.apply(id, begin(submission, at), "start");
  }
  const followed = ledger.get(id);
  if (
    isEdited &&
    differ(
      evaluationOptionsOf(latest.submission),
      evaluationOptionsOf(submission),
    ) &&
    submission.evaluation?.mode !== "none" &&
    isDeployed(record) &&
    isDeployed(followed) &&
    !isEvaluating(followed)
  ) {
    ledger.apply(id, ASK_FOR_EVALUATION, "start");
  }
  if (
    wish === "sleep" &&
    canWake(ledger.get(id)) &&
    idleMinutesOf(submission, settings) >
      idleMinutesOf(record.idle_under ?? submission, settings)
  ) {
    ledger.apply(id, resumption(ledger.get(id), ledger), "start");
  }
}

/** Starts an evaluation of each of these deployed versions. */
export function askForEvaluations(
  ledger: Ledger,
  targets: readonly string[],
): void {
  for (const target of targets) {
    const record = deployedNamed(ledger.records, target);
    const { id, move } = record;
    if (move && !move.failure) {
      throw new InputError(`${id} is moving to another service.`, {
        fix: "Ask again once the move has ended.",
      });
    }
    if (!isEvaluating(record)) {
      ledger.apply(id, ASK_FOR_EVALUATION);
    }
  }
}

export function willBeRetried(
  { failure, tries }: Attempt,
  { pipeline }: Settings,
): boolean {
  return failure?.fault === "platform" && tries < pipeline.tries;
}

export function retryFailures(ledger: Ledger, settings: Settings): void {
  const retryDelayMs = settings.pipeline.retry_minutes * MINUTE_MS;
  for (const record of versionsAmong(ledger.records)) {
    const waitedMs =
      Date.parse(ledger.stamp.at) -
      Date.parse(record.updated?.at ?? record.created_at);
    for (const attempt of liveAttempts(record)) {
      if (
        willBeRetried(attempt, settings) &&
        (retryDelayMs === 0 || waitedMs >= retryDelayMs)
      ) {
        ledger.apply(
          record.id,
          retry(attempt === record.main ? "main" : "move", attempt.tries + 1),
        );
      }
    }
  }
}
