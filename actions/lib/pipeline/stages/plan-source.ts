// Works out what `against: source` needs.

import { orElse } from "#base/tolerate.ts";
import { readTextSet } from "#serving/evaluation/sets.ts";
import { logprobsOf } from "#serving/evaluation/stored.ts";
import { evaluationOptionsOf } from "#spec/settings/evaluation-schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { unquantized } from "../planner/references.ts";
import type { Source } from "../record/source.ts";
import type { Placement } from "../record/placement.ts";
import type { CheckAdapters } from "./adapters.ts";
import { askStore } from "./ask-store.ts";
import { BRIEF_LOOKUP_MS } from "./known-ids.ts";
import { type OpenedModel, preflight } from "./preflight.ts";

/** False if Paddock has not quantized the weights, which are then their own source. */
export function needsSource(
  submission: ModelSubmission,
  { recipe }: Placement["weights"],
): boolean {
  return submission.evaluation?.against === "source" && recipe.mode !== "none";
}

/** Throws if the model cannot be served unquantized, as when that takes more GPUs than the policy allows. */
export async function planSource(
  submission: ModelSubmission,
  model: OpenedModel,
  adapters: CheckAdapters,
  signal: AbortSignal,
): Promise<Source> {
  const { settings, openFile, openObjects, serving } = adapters;
  const { weights, service } = await preflight(
    unquantized(submission),
    model,
    settings,
  );
  const { digest } = await readTextSet(
    evaluationOptionsOf(submission),
    openFile,
  );
  const stored = await adapters.findStored({ weights, service }, signal);
  const look = async (deadline: AbortSignal): Promise<boolean> => {
    const store = await openObjects(deadline);
    const sets = await logprobsOf(store, { weights: weights.name }).sets();
    return sets.includes(digest);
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
    service,
    weights_reused: Boolean(stored),
    is_missing: isMeasured === false,
  };
  return {
    weights: weights.name,
    texts: digest,
    needs: isMeasured ? undefined : needs,
  };
}
