import { orElse } from "#base/tolerate.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import {
  describeForeign,
  findPublished,
} from "#model/weights/transfer/published.ts";
import { readWorkload } from "#serving/stress/workload.ts";
import type { StageOutcome } from "../record/events.ts";
import { readingFolder } from "../record/placement.ts";
import type { StepInputs } from "../record/steps.ts";
import { type CheckAdapters, organizationOf } from "./adapters.ts";
import { type Check, checkSubmission } from "./check.ts";

export const PARALLEL_CHECKS = 4;

export interface Checked extends Check {
  /** Undefined where the store could not be asked. */
  stored: boolean | undefined;
  /** The Hub repo that the weights can be copied from. */
  published?: string;
}

export async function performCheck(
  { model, submission, calibration_sha256 }: StepInputs["check"],
  adapters: CheckAdapters,
  signal: AbortSignal,
): Promise<Checked> {
  const { model_repo, quantization } = submission;
  if (submission.stress.conversations !== undefined) {
    await readWorkload(submission, adapters.openFile);
  }
  const check = await checkSubmission(
    submission,
    await adapters.openSource(model, signal),
    adapters.settings,
    await readCalibration(
      adapters.openFile,
      quantization.calibration?.file,
      calibration_sha256,
    ),
  );
  const { weights, service, warnings } = check.preflight;
  const stored = await adapters.findStored(check.preflight, signal);
  const published = await orElse(
    signal,
    () =>
      findPublished(organizationOf(adapters, signal), {
        model_repo,
        ...weights,
      }),
    () => undefined,
  );
  const foreign =
    published?.state === "foreign"
      ? [
          `${describeForeign(published.repo)} If it is the model that you want, submit it directly.`,
        ]
      : [];
  return {
    ...check,
    preflight: {
      ...check.preflight,
      service: readingFolder(service, stored?.folder, model_repo),
      warnings: [...warnings, ...foreign],
    },
    stored: stored === undefined ? undefined : stored !== null,
    published: published?.state === "same" ? published.repo : undefined,
  };
}

export function checkOutcome({
  preflight,
  prompt,
  formatterWarnings,
  stored,
}: Checked): StageOutcome {
  const { model, weights, service } = preflight;
  const warnings = [...preflight.warnings, ...formatterWarnings];
  const results = { weights, service, warnings, sample_prompt: prompt };
  return stored
    ? { model, results: { ...results, weights_reused: true }, skips: "upload" }
    : { model, results };
}
