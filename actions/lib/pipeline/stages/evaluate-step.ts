// Measures a version, and compares it with what the store holds of another.

import type { Supervision } from "#base/progress.ts";
import { orElse } from "#base/tolerate.ts";
import { readCheckpoint } from "#model/weights/adapter/read-checkpoint.ts";
import { compareReplies, drawReplies } from "#serving/evaluation/compare.ts";
import { damageOf } from "#serving/evaluation/damage.ts";
import { pairJudgeOf } from "#serving/evaluation/judge.ts";
import {
  readJudgedSet,
  readTextSet,
  shortDigestOf,
  tokenIdsOf,
} from "#serving/evaluation/sets.ts";
import { logprobsOf, repliesOf } from "#serving/evaluation/stored.ts";
import {
  type Finding,
  type Findings,
  conclude,
  evaluationFailure,
} from "#serving/evaluation/verdict.ts";
import {
  evaluationLimitsOf,
  evaluationOptionsOf,
} from "#spec/settings/evaluation-schema.ts";
import type { StageOutcome } from "../record/end-stage.ts";
import type { StepInputs } from "../record/steps.ts";
import type { Adapters } from "./adapters.ts";
import { type OpenedReplier, openReplier } from "./open-replier.ts";
import { needsSource, planSource } from "./plan-source.ts";
import { type Rivals, assertRival } from "./rivals.ts";

const FIRST_VERSION = "The file has no earlier version to compare with.";

type EvaluateStep = StepInputs["evaluate"];

/** The digests of what has been measured and stored. */
type Measured = Partial<Record<"texts" | "tokens" | "conversations", string>>;

interface Job extends EvaluateStep, Rivals, OpenedReplier {
  /** Why no reference could be planned for the source. */
  sourceFailure?: string;
}

/** Turns a fault into the reason why a figure is not measured. */
function find<T>(
  { signal }: Supervision,
  work: () => Promise<Finding<T>>,
): Promise<Finding<T>> {
  return orElse(signal, work, (unmeasured) => ({ unmeasured }));
}

function missing(
  id: string,
  what: string,
  otherSets: readonly string[],
): string {
  return otherSets.length > 0
    ? `${id} was evaluated on other ${what}, so the two cannot be compared on these.`
    : `${id} has not been evaluated on any ${what}. While it is deployed, paddock evaluate ${id} does that.`;
}

/** The weights to measure the damage against. */
function referenceOf(job: Job): Finding<{ id: string; weights: string }> {
  const {
    submission,
    weights,
    source,
    rival,
    sourceFailure = source?.failure,
  } = job;
  if (evaluationOptionsOf(submission).against !== "source") {
    return rival ? { value: rival } : { skipped: FIRST_VERSION };
  }
  if (weights.recipe.mode === "none") {
    return {
      skipped:
        "Paddock has not quantized these weights, so they are their own source.",
    };
  }
  return source && sourceFailure === undefined
    ? { value: { id: "source", weights: source.weights } }
    : { unmeasured: `The source could not be measured. ${sourceFailure}` };
}

async function measureTexts(
  job: Job,
  { openFile, openObjects, serving }: Adapters,
  supervision: Supervision,
): Promise<Pick<Findings, "logprobs" | "damage"> & { measured?: Measured }> {
  const { tokenizer } = job;
  const set = await readTextSet(evaluationOptionsOf(job.submission), openFile);
  const ids = tokenIdsOf(set.items, tokenizer, job.service.context_tokens);
  const { value: own, unmeasured } = await find(supervision, async () => {
    const store = await openObjects(supervision.signal);
    const stored = await logprobsOf(store, {
      weights: job.weights.name,
    }).readOr(set.digest, async () => ({
      tokens: shortDigestOf(ids),
      texts: await serving.scoreTexts(job, ids, supervision),
    }));
    return { value: { ...stored, store } };
  });
  const damage = await find(supervision, async () => {
    const { value: reference, ...gap } = job.isReference
      ? {}
      : referenceOf(job);
    if (reference === undefined || own === undefined) {
      return reference ? { unmeasured } : gap;
    }
    const { id } = reference;
    const kept = logprobsOf(own.store, reference);
    const theirs = await kept.read(set.digest);
    if (theirs === undefined) {
      return id === "source"
        ? {
            unmeasured:
              "The store has no measurement of the source on these texts.",
          }
        : { skipped: missing(id, "texts", await kept.sets()) };
    }
    return theirs.tokens === own.tokens
      ? { value: damageOf({ id, ...theirs }, own.texts, ids, tokenizer) }
      : {
          skipped: `${id} has another tokenizer, so its perplexity cannot be compared.`,
        };
  });
  return {
    logprobs: { value: own?.texts, unmeasured },
    damage,
    measured: own && { texts: set.digest, tokens: own.tokens },
  };
}

async function measureReplies(
  job: Job,
  { settings, judgeKey, openFile, openObjects }: Adapters,
  supervision: Supervision,
): Promise<Pick<Findings, "replies" | "comparison"> & { measured?: Measured }> {
  const { submission, replier, fingerprint, rival, sibling } = job;
  const options = evaluationOptionsOf(submission);
  const judge = pairJudgeOf(settings, judgeKey);
  // The CPU engine takes minutes over the shipped set, so it answers that only for a judge.
  const isWanted =
    judge ?? options.conversations ?? job.endpoint.engine === "vllm";
  if (job.isReference || !isWanted) {
    return { replies: {}, comparison: {} };
  }
  const set = await readJudgedSet(options, openFile);
  const { value: own, unmeasured } = await find(supervision, async () => {
    const store = await openObjects(supervision.signal);
    const subject = { weights: job.weights.name, fingerprint };
    const stored = await repliesOf(store, subject).readOr(
      set.digest,
      async () => ({
        answers: await drawReplies(
          replier,
          set.items,
          submission.stress.timeout_s,
          supervision,
        ),
      }),
    );
    return { value: { ...stored, store } };
  });
  const comparison = await find(supervision, async () => {
    const other = rival ?? sibling;
    if (other === undefined || judge === undefined) {
      return {
        skipped:
          "paddock.yaml has no evaluation.judge, so the replies were not compared.",
      };
    }
    if (own === undefined) {
      return { unmeasured };
    }
    const kept = repliesOf(own.store, other);
    const theirs = await kept.read(set.digest);
    return theirs
      ? {
          value: await compareReplies(
            judge,
            own.answers,
            { ...other, ...theirs },
            supervision,
          ),
        }
      : { skipped: missing(other.id, "conversations", await kept.sets()) };
  });
  return {
    replies: { unmeasured },
    // No limit applies to a comparison with a sibling.
    comparison: rival
      ? comparison
      : { ...comparison, skipped: judge && FIRST_VERSION },
    measured: own && { conversations: set.digest },
  };
}

/** For an attempt whose check did not plan the source: one that was asked for, or edited since. */
async function lateSource(
  { submission, model, weights, source }: EvaluateStep,
  adapters: Adapters,
  { signal }: Supervision,
): Promise<EvaluateStep["source"]> {
  if (source !== undefined || !needsSource(submission, weights)) {
    return source;
  }
  const files = await adapters.openSource(model, signal);
  const { isLocal } = adapters.serving;
  const opened = {
    source: files,
    checkpoint: await readCheckpoint(files),
    isLocal,
  };
  return planSource(submission, opened, adapters, signal);
}

export async function performEvaluate(
  step: EvaluateStep,
  adapters: Adapters,
  supervision: Supervision,
  rivals: Rivals,
): Promise<StageOutcome> {
  const { signal } = supervision;
  const { submission, model, service, isReference, isAsked } = step;
  if (submission.evaluation?.mode === "none" && !isAsked) {
    return {};
  }
  assertRival(step, rivals);
  const { value: source, unmeasured: sourceFailure } = await find(
    supervision,
    async () => ({
      value: await lateSource(step, adapters, supervision),
    }),
  );
  if (source?.needs) {
    return { results: { source }, repeats: true };
  }
  const opened = await openReplier(
    { ...step, submission: { ...submission, ...model } },
    adapters,
    signal,
  );
  const job = { ...step, ...rivals, source, sourceFailure, ...opened };
  const texts = await measureTexts(job, adapters, supervision);
  const replies = await measureReplies(job, adapters, supervision);
  if (!isAsked && (texts.logprobs.unmeasured ?? replies.replies.unmeasured)) {
    // A server that has died must not take traffic.
    await adapters.serving.assertAlive(service, signal);
  }
  const limits = isReference
    ? {}
    : evaluationLimitsOf(submission, adapters.settings.policy);
  const evaluation = {
    ...conclude({ ...texts, ...replies }, limits),
    measured: {
      weights: step.weights.name,
      ...texts.measured,
      ...replies.measured,
    },
  };
  return { results: { evaluation }, failure: evaluationFailure(evaluation) };
}
