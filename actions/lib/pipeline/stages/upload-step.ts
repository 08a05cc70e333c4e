import { once } from "es-toolkit";
import { InputError, PlatformError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { readCheckpoint } from "#model/weights/adapter/read-checkpoint.ts";
import { adapterFilesOf } from "#model/weights/adapter/shared-adapter.ts";
import { filesOf } from "#model/weights/checkpoint/checkpoint.ts";
import {
  type ModelSource,
  changedError,
} from "#model/weights/checkpoint/source.ts";
import { storeShare } from "#model/weights/engines/store-share.ts";
import {
  type WeightsJob,
  nameOf,
} from "#model/weights/engines/store-weights.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import { copyFile, planWeights } from "#model/weights/recipe/plan.ts";
import { weightsName } from "#model/weights/recipe/recipe.ts";
import type { Share } from "#model/weights/recipe/shares.ts";
import { limitsOf } from "#model/weights/recipe/transfer-limits.ts";
import { findCompleteWeights } from "#model/weights/store/stored-weights.ts";
import { STARTED_FILE } from "#model/weights/store/weights-index.ts";
import { copyAttempt } from "#model/weights/transfer/copy-stored.ts";
import type { StageOutcome } from "../record/end-stage.ts";
import {
  adapterPlacementOf,
  attemptFolderOf,
  withAttemptFolder,
} from "../record/placement.ts";
import type { StepInputs } from "../record/steps.ts";
import { type Adapters, organizationOf } from "./adapters.ts";
import { partsOf } from "./share-base.ts";

type Upload = StepInputs["upload"];
/** What a set of weights is made from. */
type Inputs = Pick<WeightsJob, "source" | "origin" | "plan"> & {
  isCorrected: boolean;
};

/** Those of a whole model, or of a shared adapter's base. */
async function modelInputs(
  { model, weights, adapter }: Upload,
  whole: ModelSource,
): Promise<Inputs> {
  const parts = adapter && (await partsOf(whole));
  const source = parts?.base ?? whole;
  const checkpoint = await readCheckpoint(source);
  const { model_repo, subfolder } = parts?.origin ?? model;
  const commit = parts
    ? await source.commit(filesOf(checkpoint))
    : model.revision;
  return {
    source,
    origin: { model_repo, subfolder, commit },
    plan: planWeights(checkpoint, weights.recipe),
    isCorrected: checkpoint.isCorrected,
  };
}

async function adapterInputs(
  { model, weights: { name, recipe, bytes } }: Upload,
  whole: ModelSource,
): Promise<Inputs> {
  const { adapter: source } = await partsOf(whole);
  const { files, commit } = await adapterFilesOf(source, model.subfolder);
  if (weightsName({ commit }, recipe) !== name) {
    throw changedError(source.name);
  }
  return {
    source,
    origin: { model_repo: source.name, commit },
    plan: {
      recipe,
      files: files.map(copyFile),
      sourceBytes: bytes,
      outputBytes: bytes,
    },
    isCorrected: false,
  };
}

/** The outcome is empty if `share` is stored, and others are still missing. */
async function storeOnce(
  step: Upload,
  readInputs: () => Promise<Inputs>,
  { adapters, share }: { adapters: Adapters; share?: Share },
  supervision: Supervision,
): Promise<StageOutcome> {
  const { signal } = supervision;
  const { recipe } = step.weights;
  const folder = attemptFolderOf(step.service);
  const store = await adapters.openStore(step, signal);
  // A version that comes back needs its source only if its weights are gone. Nor is a shared base read again.
  const kept =
    (step.isRestore || step.adapter) &&
    (await findCompleteWeights(store, step.weights.name));
  if (kept && (!step.isRestore || kept.folder === folder)) {
    const service = withAttemptFolder(step.service, kept.folder);
    return { results: { weights_reused: true, service } };
  }
  const { isCorrected, ...inputs } = await readInputs();
  const job = {
    ...inputs,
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
      nameOf(job) !== step.weights.name ||
      isCorrected !== Boolean(recipe.corrected)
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
      service: withAttemptFolder(step.service, index.folder),
    },
  };
}

export async function performUpload(
  step: Upload,
  adapters: Adapters,
  supervision: Supervision,
  { share }: { share?: Share },
): Promise<StageOutcome> {
  const open = once(() => adapters.openSource(step.model, supervision.signal));
  const outcome = await storeOnce(
    step,
    async () => modelInputs(step, await open()),
    { adapters, share },
    supervision,
  );
  const placement = adapterPlacementOf(step);
  if (placement && outcome.results) {
    const own = { ...step, ...placement, calibration_file: undefined };
    await storeOnce(
      own,
      async () => adapterInputs(own, await open()),
      { adapters },
      supervision,
    );
  }
  return outcome;
}
