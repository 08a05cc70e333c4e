// Measures a version, compares it with its reference and its predecessor, and applies the gate.

import { jsonText } from "#base/documents/parse-json.ts";
import { InputError, explain } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import { readCheckpoint } from "#model/weights/adapter/read-checkpoint.ts";
import { CASES_AT_ONCE, assertNoneRefused } from "#serving/cases/ask-cases.ts";
import { casesFinding, markerOf, wholeList } from "#serving/cases/marker.ts";
import type { CasesResult } from "#serving/cases/result.ts";
import { baseAt } from "#serving/evaluation/adapter-effect.ts";
import { pairJudgeOf } from "#serving/evaluation/judge.ts";
import { scoredTextsOf } from "#serving/evaluation/scored-texts.ts";
import {
  casesDigestOf,
  readCaseSet,
  readJudgedSet,
  readTextSet,
} from "#serving/evaluation/sets.ts";
import { promptingOf, setupOf } from "#serving/evaluation/setup.ts";
import {
  type Finding,
  type Findings,
  conclude,
  evaluationFailure,
  find,
} from "#serving/evaluation/verdict.ts";
import { chatJudgeOf } from "#serving/replies/chat-judge.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import {
  evaluationLimitsOf,
  evaluationOptionsOf,
} from "#spec/settings/evaluation-schema.ts";
import type { StageOutcome } from "../record/end-stage.ts";
import type { StepInputs } from "../record/steps.ts";
import { keyOfResult } from "../record/store-keys.ts";
import type { Adapters } from "./adapters.ts";
import { type Others, contrastWith } from "./contrast.ts";
import {
  type MeasuredModel,
  type Server,
  type Sets,
  measuredModel,
} from "./measured-model.ts";
import { openReplier } from "./open-replier.ts";
import { needsSource, planSource } from "./plan-source.ts";
import { type Rival, type Rivals, assertRival } from "./rivals.ts";
import type { StressContext } from "./stress-step.ts";

type EvaluateStep = StepInputs["evaluate"];

interface Job {
  step: EvaluateStep;
  sets: Sets;
  /** The version's own. */
  server: Server;
  adapters: Adapters;
  supervision: Supervision;
}

async function readSets(
  { submission, endpoint, reference }: EvaluateStep,
  { settings, judgeKey, openFile }: Adapters,
  signal: AbortSignal,
): Promise<Sets> {
  const options = evaluationOptionsOf(submission);
  // Without a judge, replies are drawn for a later one. That is too slow on the CPU engine, and needless beside cases.
  const draws =
    settings.evaluation.judge ??
    options.conversations ??
    (endpoint.engine === "vllm" && !options.cases);
  const cases = await readCaseSet(options, openFile);
  return {
    texts: await readTextSet(options, openFile),
    conversations:
      draws && !reference ? await readJudgedSet(options, openFile) : undefined,
    cases,
    mark: reference
      ? () => Promise.resolve([])
      : markerOf(cases, chatJudgeOf(settings, judgeKey), signal),
  };
}

/** For an attempt whose check did not plan the source: one that was asked for, or edited since. */
async function lateSource(
  { submission, model, weights, source }: EvaluateStep,
  adapters: Adapters,
  signal: AbortSignal,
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

/** The source or the base, if `against` names one. */
function sourceModel(
  {
    value: source,
    unmeasured = source?.failure,
  }: Finding<EvaluateStep["source"]>,
  job: Job,
): Finding<MeasuredModel> | undefined {
  const { against: id } = evaluationOptionsOf(job.step.submission);
  if (id !== "source" && id !== "base") {
    return undefined;
  }
  const { step, server } = job;
  if (id === "base" && step.adapter) {
    const subject = {
      id,
      weights: step.weights.name,
      setups: [setupOf(step.service)],
      prompting: promptingOf(step),
      fingerprint: "",
    };
    const base = { ...server, endpoint: baseAt(server.endpoint) };
    return { value: measuredModel(subject, base, job.sets, job) };
  }
  if (unmeasured !== undefined || source === undefined) {
    return unmeasured
      ? { unmeasured: `The ${id} could not be measured. ${unmeasured}` }
      : {
          skipped:
            "Paddock has not quantized these weights, so they are their own source.",
        };
  }
  const { weights, setup, prompting = "" } = source;
  return {
    value: measuredModel(
      { id, weights, setups: [setup], prompting, fingerprint: "" },
      undefined,
      job.sets,
      job,
    ),
  };
}

/** One that does not answer is left alone, so that it cannot hold up its replacement. */
async function rivalModel(
  rival: Rival | undefined,
  job: Job,
): Promise<Finding<MeasuredModel> | undefined> {
  const { running } = rival ?? {};
  const server =
    running && (await isHealthy(running.endpoint.url))
      ? { ...running, concurrency: CASES_AT_ONCE.besideApps }
      : undefined;
  return rival && { value: measuredModel(rival, server, job.sets, job) };
}

async function othersOf(
  { named, predecessor, sibling }: Rivals,
  source: Finding<EvaluateStep["source"]>,
  job: Job,
): Promise<Others> {
  const before = await rivalModel(predecessor, job);
  return {
    before,
    named:
      named?.id === predecessor?.id ? before : await rivalModel(named, job),
    sibling: (before ?? named) ? undefined : await rivalModel(sibling, job),
    source: sourceModel(source, job),
  };
}

/** Stores every case with its replies and its marks. */
async function keepList(
  own: MeasuredModel,
  others: readonly MeasuredModel[],
  { adapters, supervision }: Job,
): Promise<Pick<CasesResult, "kept_at" | "url">> {
  const marks = await Promise.all(
    others.map(
      async (other) => [other.id, (await other.marks()).marks] as const,
    ),
  );
  const cases = wholeList((await own.marks()).marks, new Map(marks));
  const store = await adapters.openObjects(supervision.signal);
  const key = keyOfResult(own.id, "cases-");
  await store.write(key, jsonText({ format_version: 1, cases }));
  return { kept_at: store.location + key, url: store.pageOf?.(key) };
}

/** A case that the model refuses, or that cannot be marked, is the submission's fault, and so is thrown. */
async function ownCases(
  own: MeasuredModel,
  { sets, step, supervision }: Job,
): Promise<Findings["cases"]> {
  try {
    const { marks = [], refusals } =
      sets.cases.length > 0 ? await own.marks() : {};
    if (step.reference) {
      return {};
    }
    assertNoneRefused(refusals);
    return casesFinding(sets.cases, marks);
  } catch (error) {
    supervision.signal.throwIfAborted();
    if (error instanceof InputError) {
      throw error;
    }
    const { message, fix } = explain(error);
    return { unmeasured: `${message} ${fix}` };
  }
}

export async function performEvaluate(
  step: EvaluateStep,
  adapters: Adapters,
  supervision: Supervision,
  { sharedWith = [], atOnce = 1, ...rivals }: Rivals & StressContext,
): Promise<StageOutcome> {
  const { signal } = supervision;
  const { submission, model, service, endpoint, reference, isAsked } = step;
  if (submission.evaluation?.mode === "none" && !isAsked) {
    return {};
  }
  assertRival(step, rivals);
  const source = await find(signal, async () => ({
    value: await lateSource(step, adapters, signal),
  }));
  if (source.value?.needs) {
    return { results: { source: source.value }, repeats: true };
  }
  const sets = await readSets(step, adapters, signal);
  const served = { ...step, submission: { ...submission, ...model } };
  const opened = await openReplier(served, adapters, signal);
  const setup = reference
    ? reference.setup
    : setupOf(service, endpoint.engine, step.adapter);
  const prompting = promptingOf(step);
  const concurrency =
    sharedWith.length > 0
      ? CASES_AT_ONCE.besideApps
      : Math.ceil((CASES_AT_ONCE.alone * service.replicas) / atOnce);
  const server = { ...served, concurrency };
  const job = { step, sets, server, adapters, supervision };
  const own = measuredModel(
    { ...step, weights: step.weights.name, setups: [setup], prompting },
    { ...server, ...opened },
    sets,
    job,
  );

  const cases = await ownCases(own, job);
  const scored = await find(signal, async () => ({
    value: await own.logprobs(),
  }));
  const replies = await find(signal, async () => ({
    value: await own.answers(),
  }));
  if (
    !isAsked &&
    (cases.unmeasured ?? scored.unmeasured ?? replies.unmeasured)
  ) {
    // A server that has died must not take traffic.
    await adapters.serving.assertAlive(service, signal);
  }
  const contrasting = {
    ...opened,
    own,
    supervision,
    texts: scoredTextsOf(
      sets.texts.items,
      opened.tokenizer,
      service.context_tokens,
    ),
    judge: pairJudgeOf(adapters.settings, adapters.judgeKey),
    hasCases: sets.cases.length > 0,
  };
  const { others, ...compared } = reference
    ? { damage: {}, comparison: {}, paired: {}, others: [] }
    : await contrastWith(
        await othersOf(rivals, source, job),
        adapters.settings.policy.evaluation.limits,
        contrasting,
      );
  const list =
    cases.value &&
    (await tolerate(supervision, () => keepList(own, others, job)));
  const findings = {
    ...compared,
    cases: { ...cases, value: cases.value && { ...cases.value, ...list } },
    hasRequired: !reference && sets.cases.some(({ isRequired }) => isRequired),
    logprobs: { ...scored, value: scored.value?.texts },
    replies,
  };
  const evaluation = {
    ...conclude(
      findings,
      reference ? {} : evaluationLimitsOf(submission, adapters.settings.policy),
    ),
    chats:
      sets.texts.items.some((text) => typeof text !== "string") || undefined,
    measured: {
      weights: step.weights.name,
      setup,
      texts: scored.value && sets.texts.digest,
      tokens: scored.value?.tokens,
      conversations: replies.value && sets.conversations?.digest,
      cases: cases.unmeasured
        ? undefined
        : casesDigestOf(sets.cases, prompting),
    },
  };
  return { results: { evaluation }, failure: evaluationFailure(evaluation) };
}
