import type { Supervision } from "#base/progress.ts";
import { readCheckpoint } from "#model/weights/checkpoint/checkpoint.ts";
import { storeWeights } from "#model/weights/engines/store-weights.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import { planWeights } from "#model/weights/recipe/plan.ts";
import { limitsOf } from "#model/weights/recipe/transfer-limits.ts";
import type { StageOutcome } from "../record/events.ts";
import { withAttemptFolder } from "../record/placement.ts";
import type { StepInputs } from "../record/steps.ts";
import { type Adapters, organizationOf } from "./adapters.ts";

export async function performUpload(
  step: StepInputs["upload"],
  adapters: Adapters,
  supervision: Supervision,
): Promise<StageOutcome> {
  const { signal } = supervision;
  const { model_repo, subfolder, revision: commit } = step.model;
  const { recipe } = step.weights;
  const source = await adapters.openSource(step.model, signal);
  const job = {
    source,
    origin: { model_repo, subfolder, commit },
    plan: planWeights(await readCheckpoint(source), recipe),
    calibration: await readCalibration(
      adapters.openFile,
      step.calibration_file,
      recipe.engine?.calibration?.sha256,
    ),
    organization: organizationOf(adapters, signal),
    pythonSetup: adapters.pythonSetup,
    store: await adapters.openStore(step, signal),
    limits: limitsOf(adapters.settings.transfer),
  };
  const { index, reused, copied_from } = await storeWeights(job, supervision);
  return {
    results: {
      weights_reused: reused,
      weights_copied_from: copied_from,
      service: withAttemptFolder(step.service, index.folder, model_repo),
    },
  };
}
