// A reference serves a model unquantized until its log-probabilities are stored. It has a record of
// its own, so it is uploaded, queued, claimed and deleted like any version, but it takes no traffic.

import { sumBy } from "es-toolkit";
import { pick } from "es-toolkit";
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
import { hasPassed } from "../record/attempt.ts";
import { type RecordEvent, endStage, tearDown } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { type Work, openWork } from "../record/queries.ts";
import { type SubmissionRecord, mainAttempt } from "../record/record.ts";
import type { Stage } from "../record/stages.ts";
import { admit } from "../record/transitions.ts";

type Measurement = Partial<Pick<Source, "weights" | "texts">>;

function isSame(a: Measurement, b: Measurement | undefined): boolean {
  return a.weights === b?.weights && a.texts === b?.texts;
}

/** The same model with neither its weights nor its cache quantized, on as few GPUs as it needs. */
export function unquantized(submission: ModelSubmission): ModelSubmission {
  const { vllm_args, ...serving } = submission.serving;
  const flags = Object.entries(vllm_args).filter(
    ([key]) => flagName(key) !== "kv-cache-dtype",
  );
  return {
    ...submission,
    quantization: { mode: "none" },
    evaluation: { ...evaluationOptionsOf(submission), mode: "measure" },
    serving: {
      ...pick(serving, ["cluster", "tool_parser", "reasoning_parser"]),
      replicas: 1,
      vllm_args: Object.fromEntries(flags),
    },
  };
}

/** The attempts that wait for this reference. */
export function waitingFor(
  { reference }: SubmissionRecord,
  records: readonly SubmissionRecord[],
): Work[] {
  return openWork(records).filter(
    ({ attempt: { source } }) => source?.needs && isSame(source, reference),
  );
}

/** The record of the reference that an attempt waits for, if it waits. It takes that attempt's place in the queue, and its claim. */
export function referenceFor(
  { record, attempt }: Work,
  at: string,
): SubmissionRecord | undefined {
  const { source, started_at, claim } = attempt;
  if (source?.needs === undefined) {
    return undefined;
  }
  const { weights, service, weights_reused } = source.needs;
  const submission = unquantized(attempt.submission);
  const hash = digestOf([source.weights, source.texts, at]).slice(0, 6);
  const skipped: Stage[] = weights_reused
    ? ["check", "upload", "stress"]
    : ["check", "stress"];
  return admit(
    {
      id: `${idStem(submission.model_repo)}_source-${hash}`,
      file: `source/${record.file}`,
      fingerprint: record.fingerprint,
      model: record.model,
      reference: {
        weights: source.weights,
        texts: source.texts,
        head: record.preview?.head,
      },
      submission,
      weights,
      at,
    },
    {
      service,
      weights_reused,
      started_at,
      // A run's jobs are fixed once it has planned, so a later reference is left to the next run.
      claim: hasPassed(attempt, "deploy") ? undefined : claim,
      stages: skipped.map((stage) => ({ stage, seconds: 0 })),
    },
  );
}

/** What a reference that has ended means for the attempts that waited for it. */
export function sourceEnded(
  reference: SubmissionRecord,
): Extract<RecordEvent, { type: "sourceEnded" }> {
  const { stages, failure, evaluation } = mainAttempt(reference);
  return {
    type: "sourceEnded",
    seconds: sumBy(stages, ({ seconds }) => seconds),
    failure: failure
      ? `${failure.message} ${failure.fix}`
      : evaluation?.unmeasured[0],
  };
}

export function liveReferences(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  return records.filter(
    ({ reference, status }) => reference && status !== "torndown",
  );
}

/** Tears down the references that have ended, or that nothing waits for. True if there were any. */
export function endReferences(ledger: Ledger, { policy }: Settings): boolean {
  const before = ledger.entries.length;
  for (const reference of liveReferences(ledger.records)) {
    const waiting = waitingFor(reference, ledger.records);
    if (reference.status !== "pending" || waiting.length === 0) {
      const ended = sourceEnded(reference);
      for (const { record, attempt } of waiting) {
        ledger.apply(record.id, ended);
        const { max_kl, max_perplexity_ratio } = evaluationLimitsOf(
          attempt.submission,
          policy,
        );
        // A version that cannot pass its gate must not take GPUs, least of all its predecessor's.
        if (
          ended.failure &&
          (max_kl ?? max_perplexity_ratio) &&
          !hasPassed(attempt, "render")
        ) {
          const message =
            "A limit needs the source, which could not be measured.";
          const failure = {
            fault: "platform",
            message,
            fix: ended.failure,
          } as const;
          ledger.apply(record.id, endStage("render", ledger.stamp.at, failure));
        }
      }
      ledger.apply(reference.id, tearDown("unneeded"));
    }
  }
  return ledger.entries.length > before;
}

/** Starts one reference for all the attempts that need the same measurement. */
export function admitReferences(ledger: Ledger): void {
  for (const work of openWork(ledger.records)) {
    const { source } = work.attempt;
    const reference = referenceFor(work, ledger.stamp.at);
    if (source === undefined || reference === undefined) {
      continue;
    }
    const { records } = ledger;
    const isMeasured = records.some((record) =>
      isSame(source, mainAttempt(record).evaluation?.measured),
    );
    if (isMeasured && !source.needs?.is_missing) {
      ledger.apply(work.record.id, { type: "sourceEnded" });
    } else if (
      !liveReferences(records).some((live) => isSame(source, live.reference))
    ) {
      ledger.add(reference);
    }
  }
}
