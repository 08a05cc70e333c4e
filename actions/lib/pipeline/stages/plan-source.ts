// Works out what `against: source` and `against: base` need.

import { InputError } from "#base/errors.ts";
import { orElse } from "#base/tolerate.ts";
import { readModelDefaults } from "#model/prompt/model-defaults.ts";
import { loadTokenizer } from "#model/prompt/tokenizer.ts";
import { readCheckpoint } from "#model/weights/adapter/read-checkpoint.ts";
import type { ModelReference } from "#model/weights/checkpoint/model-reference.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import {
  casesDigestOf,
  readCaseSet,
  readTextSet,
} from "#serving/evaluation/sets.ts";
import { promptingOf, setupOf } from "#serving/evaluation/setup.ts";
import { logprobsOf, readReplies } from "#serving/evaluation/stored.ts";
import { evaluationOptionsOf } from "#spec/settings/evaluation-schema.ts";
import { flagName } from "#spec/settings/vllm-flags.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { referenceSubmission } from "../planner/references.ts";
import { type Placement, withAttemptFolder } from "../record/placement.ts";
import type { Source } from "../record/source.ts";
import type { CheckAdapters } from "./adapters.ts";
import { askStore } from "./ask-store.ts";
import { BRIEF_LOOKUP_MS } from "./known-ids.ts";
import { type OpenedModel, preflight } from "./preflight.ts";

/** A model is its own source if neither its weights nor its cache are quantized. A shared adapter's base runs already. */
export function needsSource(
  { evaluation, serving, adapter }: ModelSubmission,
  { recipe }: Placement["weights"],
): boolean {
  return (
    (evaluation?.against === "base" && !adapter) ||
    (evaluation?.against === "source" &&
      (recipe.mode !== "none" ||
        Object.keys(serving.vllm_args)
          .map(flagName)
          .includes("kv-cache-dtype")))
  );
}

async function openBase(
  { source: adapter, isLocal }: OpenedModel,
  { openSource }: CheckAdapters,
  signal: AbortSignal,
): Promise<OpenedModel & { base: ModelReference }> {
  const base = await adapter.pinnedBase?.();
  if (base === undefined) {
    throw new InputError(`${adapter.name} is not an adapter.`, {
      fix: "Compare it with something else than a base.",
    });
  }
  const source = await openSource(base, signal);
  return { base, source, checkpoint: await readCheckpoint(source), isLocal };
}

/** Throws if that model cannot be served, as when it takes more GPUs than the policy allows. */
export async function planSource(
  own: ModelSubmission,
  ownModel: OpenedModel,
  adapters: CheckAdapters,
  signal: AbortSignal,
): Promise<Source> {
  const { settings, openFile, openObjects, serving } = adapters;
  const options = evaluationOptionsOf(own);
  const { base, ...opened }: OpenedModel & { base?: ModelReference } =
    options.against === "base"
      ? await openBase(ownModel, adapters, signal)
      : ownModel;
  const submission = referenceSubmission(own, base);
  const tokenizer = opened.tokenizer ?? (await loadTokenizer(opened.source));
  const { defaults: model_defaults } = await readModelDefaults(
    opened.source,
    tokenizer,
  );
  const calibration = await readCalibration(
    openFile,
    submission.quantization.calibration?.file,
  );
  const { model, weights, service } = await preflight(
    submission,
    { ...opened, tokenizer, kept: base && ownModel.kept },
    settings,
    calibration,
  );
  const { digest } = await readTextSet(options, openFile);
  const cases = await readCaseSet(options, openFile);
  // Which engine a local run gets is known only once it has started.
  const setup = setupOf(service, serving?.isLocal ? "local" : "vllm");
  const subject = {
    weights: weights.name,
    setups: [setup],
    prompting: promptingOf({ submission, model_defaults }),
  };
  const stored = await adapters.findStored({ weights, service }, signal);
  const look = async (deadline: AbortSignal): Promise<boolean> => {
    const store = await openObjects(deadline);
    const replies =
      cases.length > 0 ? await readReplies(store, subject) : undefined;
    return (
      (await logprobsOf(store, subject).sets()).includes(digest) &&
      cases.every(({ key }) => replies?.has(key))
    );
  };
  const isMeasured =
    stored === undefined && !serving?.isLocal
      ? undefined
      : await orElse(
          signal,
          () => askStore(look, signal, BRIEF_LOOKUP_MS),
          () => undefined,
        );
  const needs = {
    weights,
    service: withAttemptFolder(service, stored?.folder),
    model_defaults,
    base: base && { reference: base, model },
    weights_reused: Boolean(stored),
    is_missing: isMeasured === false,
  };
  return {
    weights: weights.name,
    setup,
    texts: digest,
    prompting: subject.prompting,
    cases: casesDigestOf(cases, subject.prompting),
    needs: isMeasured ? undefined : needs,
  };
}
