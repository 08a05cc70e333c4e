// A reference serves a model's source, or an adapter's base, until its measurements are stored. It has a record of
// its own, so it is uploaded, queued, claimed and deleted like any version, but it takes no traffic.

import { mapValues, pick, sumBy } from "es-toolkit";
import { plural } from "#base/format.ts";
import { gpusHeldBy } from "#serving/manifest/service.ts";
import {
  type ModelReference,
  referenceOf,
} from "#model/weights/checkpoint/model-reference.ts";
import { digestOf } from "#base/digest.ts";
import {
  evaluationLimitsOf,
  evaluationOptionsOf,
} from "#spec/settings/evaluation-schema.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { flagName } from "#spec/settings/vllm-flags.ts";
import { idStem } from "#spec/submission/id.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Source } from "../record/source.ts";
import { hasPassed, newAttempt } from "../record/attempt.ts";
import { endStage } from "../record/end-stage.ts";
import { type Event, admit, changeTask, stop } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { type Task, tasksOf } from "../record/queries.ts";
import { type SubmissionRecord, statusOf } from "../record/record.ts";
import type { Stage } from "../record/stages.ts";
import {
  budgetsOf,
  exceededBudgets,
  holdersOf,
  neighboursOf,
  stayingAmong,
} from "./budgets.ts";

const MEASURED = ["weights", "setup", "texts", "cases"] as const;

/** True if `done` has measured, or will measure, all that `wanted` needs. */
function isSame(wanted: Source, done: Partial<Source> | undefined): boolean {
  return MEASURED.every(
    (key) => wanted[key] === done?.[key] || (key === "cases" && !wanted.cases),
  );
}

/** The base, served as the file says. Or else the same model with neither its weights nor its cache quantized, on as few GPUs as it needs. */
export function referenceSubmission(
  submission: ModelSubmission,
  base?: ModelReference,
): ModelSubmission {
  const { vllm_args, ...serving } = submission.serving;
  const flags = Object.entries(vllm_args).filter(
    ([key]) => base ?? flagName(key) !== "kv-cache-dtype",
  );
  return {
    ...submission,
    adapter: undefined,
    ...(base
      ? {
          ...mapValues(referenceOf(submission), () => undefined),
          model_repo: base.model_repo,
          revision: "main",
          subfolder: base.subfolder,
        }
      : { quantization: { mode: "none" } }),
    evaluation: {
      ...evaluationOptionsOf(submission),
      mode: "measure",
      against: "predecessor",
    },
    serving: {
      ...pick(serving, [
        "cluster",
        "context",
        "tool_parser",
        "reasoning_parser",
      ]),
      replicas: 1,
      vllm_args: Object.fromEntries(flags),
    },
  };
}

/** The attempts that wait for this reference. */
export function waitingFor(
  { reference }: SubmissionRecord,
  records: readonly SubmissionRecord[],
): Task[] {
  return tasksOf(records).filter(
    ({ attempt: { source } }) => source?.needs && isSame(source, reference),
  );
}

/** The record of the reference that an attempt waits for, if it waits. It takes that attempt's place in the queue, and its claim. */
export function referenceFor(
  { record, attempt }: Task,
  at: string,
): SubmissionRecord | undefined {
  const { source, started_at, claim } = attempt;
  if (source?.needs === undefined) {
    return undefined;
  }
  const { weights, service, model_defaults, base, weights_reused } =
    source.needs;
  const submission = referenceSubmission(attempt.submission, base?.reference);
  const measured = pick(source, MEASURED);
  const hash = digestOf([measured, at]).slice(0, 6);
  const todo: Stage[] = ["upload", "render", "deploy", "evaluate"];
  return admit(
    {
      id: `${idStem(submission.model_repo)}_source-${hash}`,
      file: `source/${record.file}`,
      fingerprint: record.fingerprint,
      model: base?.model ?? record.model,
      reference: { ...measured, head: record.preview?.head },
    },
    {
      ...newAttempt(submission, started_at),
      todo: todo.slice(weights_reused ? 1 : 0),
      weights,
      service,
      model_defaults,
      weights_reused,
      // A run's jobs are fixed once it has planned, so a later reference is left to the next run.
      claim: hasPassed(attempt, "deploy") ? undefined : claim,
    },
    at,
  );
}

type Outcome = Pick<Source, "seconds" | "failure">;

export function outcomeOf({
  main: { stages, failure, evaluation },
}: SubmissionRecord): Outcome {
  return {
    seconds: sumBy(stages, ({ seconds }) => seconds),
    failure: failure
      ? `${failure.message} ${failure.fix}`
      : evaluation?.unmeasured[0],
  };
}

export function stopWaiting(outcome: Outcome): Event {
  return changeTask("stop waiting for the source", ({ source }) => ({
    source: source && { ...source, ...outcome, needs: undefined },
  }));
}

export function liveReferences(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  return records.filter(({ reference, wish }) => reference && wish !== "gone");
}

/** A reference that is still to get GPUs gives up if it can never fit, or if waiting for other versions to stop would hold up one that could run now. */
function lackOfRoom(
  { main }: SubmissionRecord,
  waiting: readonly Task[],
  ledger: Ledger,
  settings: Settings,
): Outcome | undefined {
  const { service } = main;
  const all = [...holdersOf(ledger).values()];
  if (
    !service ||
    hasPassed(main, "render") ||
    all.some((holder) => holder.service.name === service.name)
  ) {
    return undefined;
  }
  const budgets = budgetsOf(settings);
  const staying = stayingAmong(all, ledger, settings);
  const { replaced, otherSides } = neighboursOf(
    waiting.map(({ record }) => record),
    all,
    ledger,
  );
  const couldRun = ({ attempt: { service: own = service } }: Task): boolean => {
    const mayReplace = settings.clusters[own.cluster]?.replace;
    const others = staying.filter(
      (holder) =>
        holder.service.name !== own.name &&
        !(mayReplace && replaced.includes(holder)),
    );
    return exceededBudgets(budgets, own, others).length === 0;
  };
  const beside = waiting.some(couldRun)
    ? [...new Set([...staying, ...replaced])]
    : [...replaced, ...otherSides];
  return exceededBudgets(budgets, service, beside).length > 0
    ? {
        failure: `The GPU budget has no room for its ${plural(gpusHeldBy(service), "GPU")}. Free some GPUs, or compare with something else.`,
      }
    : undefined;
}

function release(
  { record, attempt }: Task,
  outcome: Outcome,
  ledger: Ledger,
  { policy }: Settings,
): void {
  ledger.apply(record.id, stopWaiting(outcome));
  const { max_kl, max_perplexity_ratio, may_regress } = evaluationLimitsOf(
    attempt.submission,
    policy,
  );
  const { cases, against } = evaluationOptionsOf(attempt.submission);
  // A version that cannot pass its gate must not take GPUs, least of all its predecessor's.
  if (
    outcome.failure &&
    (max_kl ?? max_perplexity_ratio ?? (cases && !may_regress)) &&
    !hasPassed(attempt, "render")
  ) {
    const message = `The gate needs the ${against}, which could not be measured.`;
    const failure = {
      fault: "platform",
      message,
      fix: outcome.failure,
    } as const;
    ledger.apply(
      record.id,
      endStage({ stage: "render", at: ledger.stamp.at, failure }),
    );
  }
}

/** Starts one reference for all the attempts that need the same measurement, and tears it down when it has ended or nothing waits for it. */
export function planReferences(ledger: Ledger, settings: Settings): void {
  for (const task of tasksOf(ledger.records)) {
    const { source } = task.attempt;
    const reference = referenceFor(task, ledger.stamp.at);
    if (
      !source ||
      !reference ||
      liveReferences(ledger.records).some((live) =>
        isSame(source, live.reference),
      )
    ) {
      continue;
    }
    if (
      !source.needs?.is_missing &&
      ledger.records.some(({ main }) =>
        isSame(source, main.evaluation?.measured),
      )
    ) {
      ledger.apply(task.record.id, stopWaiting({}));
    } else {
      ledger.add(reference);
    }
  }
  for (const reference of liveReferences(ledger.records)) {
    const waiting = waitingFor(reference, ledger.records);
    const hasEnded = statusOf(reference) !== "pending" || waiting.length === 0;
    const outcome = hasEnded
      ? outcomeOf(reference)
      : lackOfRoom(reference, waiting, ledger, settings);
    if (outcome) {
      waiting.forEach((task) => release(task, outcome, ledger, settings));
      ledger.apply(reference.id, stop("gone", "unneeded"));
    }
  }
}
