import { InputError, PlatformError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { readCheckpoint } from "#model/weights/adapter/read-checkpoint.ts";
import { storeShare } from "#model/weights/engines/store-share.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import { planWeights } from "#model/weights/recipe/plan.ts";
import { weightsName } from "#model/weights/recipe/recipe.ts";
import type { Share } from "#model/weights/recipe/shares.ts";
import { limitsOf } from "#model/weights/recipe/transfer-limits.ts";
import { copyAttempt } from "#model/weights/transfer/copy-stored.ts";
import { findCompleteWeights } from "#model/weights/store/stored-weights.ts";
import { STARTED_FILE } from "#model/weights/store/weights-index.ts";
import type { StageOutcome } from "../record/end-stage.ts";
import { attemptFolderOf, withAttemptFolder } from "../record/placement.ts";
import type { StepInputs } from "../record/steps.ts";
import { type Adapters, organizationOf } from "./adapters.ts";

/** The outcome is empty if `share` is stored, and others are still missing. */
export async function performUpload(
  step: StepInputs["upload"],
  adapters: Adapters,
  supervision: Supervision,
  { share }: { share?: Share },
): Promise<StageOutcome> {
  const { signal } = supervision;
  const { model_repo, subfolder, revision: commit } = step.model;
  const { recipe } = step.weights;
  const folder = attemptFolderOf(step.service);
  const store = await adapters.openStore(step, signal);
  // A version that comes back needs its source only if its weights are gone.
  const kept =
    step.isRestore && (await findCompleteWeights(store, step.weights.name));
  if (kept && kept.folder === folder) {
    return {};
  }
  const source = await adapters.openSource(step.model, signal);
  const checkpoint = await readCheckpoint(source);
  const job = {
    source,
    origin: { model_repo, subfolder, commit },
    plan: planWeights(checkpoint, recipe),
    calibration: await readCalibration(
      adapters.openFile,
      step.calibration_file,
      recipe.engine?.calibration?.sha256,
    ),
    organization: organizationOf(adapters, signal),
    findElsewhere: () => adapters.findElsewhere(step, signal),
    pythonSetup: adapters.pythonSetup,
    store,
    limits: limitsOf(adapters.settings.transfer),
  };
  if (step.isRestore) {
    if (
      weightsName(job.origin, recipe) !== step.weights.name ||
      checkpoint.isCorrected !== Boolean(recipe.corrected)
    ) {
      throw new InputError(
        "The weights came from an earlier version of the quantization engine, and cannot be made again.",
        {
          fix: "Dispatch a redeploy, which starts a new service on new weights.",
        },
      );
    }
    // Without this marker, the files that are left would be taken for someone else's.
    await job.store.putIfAbsent(STARTED_FILE, step.weights.name);
  }
  const { index, reused, copied_from, isComplete } = await storeShare(
    job,
    share,
    supervision,
  );
  if (!isComplete) {
    return {};
  }
  if (step.isRestore && folder !== index.folder) {
    // Pointing the service at the new folder would restart its pods.
    await copyAttempt(job, index, folder, supervision);
  }
  // Otherwise the next run would find them missing again, and so on for ever.
  if (
    step.isRestore &&
    !(await findCompleteWeights(job.store, step.weights.name))
  ) {
    throw new PlatformError(
      `The files in ${job.store.location} still differ from their index.`,
      {
        fix: "Delete that folder, then dispatch a retry.",
      },
    );
  }
  return {
    results: {
      weights_reused: reused,
      weights_copied_from: copied_from,
      weights_parts: share?.count,
      service: withAttemptFolder(step.service, index.folder, model_repo),
    },
  };
}
