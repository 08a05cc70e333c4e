import type { Supervision } from "#base/progress.ts";
import { readCheckpoint } from "../adapter/read-checkpoint.ts";
import { filesOf } from "../checkpoint/checkpoint.ts";
import { architectureOf } from "../checkpoint/model-config.ts";
import type { ModelReference } from "../checkpoint/model-reference.ts";
import { countParameters } from "../checkpoint/parameters.ts";
import { engineWarnings } from "../recipe/choose-method.ts";
import { chooseRecipe } from "../recipe/choose-recipe.ts";
import { planWeights } from "../recipe/plan.ts";
import type { QuantizationRequest } from "../recipe/recipe.ts";
import type { Share } from "../recipe/shares.ts";
import type { WeightsIndex } from "../store/weights-index.ts";
import { storeShare } from "./store-share.ts";
import type { WeightsJob } from "./store-weights.ts";

export interface QuantizeJob extends Omit<WeightsJob, "origin" | "plan"> {
  model: ModelReference;
  request: QuantizationRequest;
  /** The number of GPUs that will serve the model, which constrains group and block sizes. */
  gpus: number;
  share?: Share;
}

export interface QuantizeResult extends WeightsIndex {
  location: string;
  reused: boolean;
  /** Present for a part. False while other parts are missing, and `files` then lists only this part's. */
  complete?: boolean;
  copied_from?: string;
  architecture: string;
  parameters: number;
  source_bytes: number;
  output_bytes: number;
  warnings: string[];
}

/** Quantizes and stores a model without a submission, for `paddock quantize`. */
export async function quantize(
  job: QuantizeJob,
  supervision: Supervision,
): Promise<QuantizeResult> {
  const { model, source, store } = job;
  const checkpoint = await readCheckpoint(source);
  const { recipe, warnings: ofRecipe } = chooseRecipe(checkpoint, job.request, {
    gpus: job.gpus,
  });
  const warnings = [
    ...ofRecipe,
    ...engineWarnings(checkpoint, recipe, job.calibration),
  ];
  const plan = planWeights(checkpoint, recipe);
  for (const warning of warnings) {
    supervision.progress.warn(warning);
  }
  // A Python engine's output is not reproducible, so stored weights can only be recognized by name.
  const commit =
    source.knowsCommit || recipe.engine
      ? await source.commit(filesOf(checkpoint))
      : undefined;
  const origin = {
    model_repo: model.model_repo,
    subfolder: model.subfolder,
    commit,
  };
  const { index, reused, copied_from, isComplete } = await storeShare(
    { ...job, origin, plan, isFlat: true },
    job.share,
    supervision,
  );
  return {
    ...index,
    location: store.location,
    reused,
    complete: job.share && isComplete,
    copied_from,
    architecture: architectureOf(checkpoint.config),
    parameters: countParameters(checkpoint),
    source_bytes: plan.sourceBytes,
    output_bytes: plan.outputBytes,
    warnings,
  };
}
