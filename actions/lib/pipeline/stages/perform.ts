import { excerpt } from "../../base/documents/printable.ts";
import { explain } from "../../base/errors.ts";
import type { Supervision } from "../../base/progress.ts";
import { orElse } from "../../base/tolerate.ts";
import { readCheckpoint } from "../../model/weights/checkpoint/checkpoint.ts";
import { storeWeights } from "../../model/weights/engines/store-weights.ts";
import { readCalibration } from "../../model/weights/recipe/calibration.ts";
import { planWeights } from "../../model/weights/recipe/plan.ts";
import { limitsOf } from "../../model/weights/recipe/transfer-limits.ts";
import {
  describeForeign,
  findPublished,
} from "../../model/weights/transfer/published.ts";
import { readWorkload } from "../../serving/stress/workload.ts";
import { readingFolder } from "../record/placement.ts";
import type { Failure, Stage } from "../record/record.ts";
import type { StageEvent, StageOutcome } from "../record/stage-events.ts";
import type { Step } from "../record/steps.ts";
import {
  type Adapters,
  type CheckAdapters,
  organizationOf,
} from "./adapters.ts";
import { checkSubmission } from "./check.ts";
import { type StressContext, performStress } from "./stress-step.ts";

export const PARALLEL_CHECKS = 4;
const LONGEST_SENTENCE = 1000;
const LONGEST_LOG = 6000;

export type Checked = Extract<StageOutcome, { type: "checked" }>;

export async function performCheck(
  { model, submission, calibration_sha256 }: Extract<Step, { type: "check" }>,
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
    type: "checked",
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

async function performUpload(
  step: Extract<Step, { type: "upload" }>,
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
  const { index, ...how } = await storeWeights(job, supervision);
  return { type: "uploaded", ...how, folder: index.folder };
}

async function performStage(
  step: Step,
  adapters: Adapters,
  supervision: Supervision,
  context: StressContext,
): Promise<StageOutcome> {
  const { signal } = supervision;
  switch (step.type) {
    case "check":
      return performCheck(step, adapters, signal);
    case "upload":
      return performUpload(step, adapters, supervision);
    case "deploy":
      return {
        type: "deployed",
        ...(await adapters.serving.start(step, supervision)),
      };
    case "stress":
      return {
        type: "stressed",
        result: await performStress(step, adapters, supervision, context),
      };
  }
}

/** Fit to be committed and posted: short, and with no secret. */
export function failureOf(stage: Stage, error: unknown): Failure {
  const { fault, message, fix, events, log } = explain(error);
  return {
    stage,
    fault,
    message: excerpt(message, LONGEST_SENTENCE),
    fix: excerpt(fix, LONGEST_SENTENCE),
    events: events && excerpt(events, LONGEST_LOG, "end"),
    log: log && excerpt(log, LONGEST_LOG, "end"),
  };
}

/** Does one step and says what happened. A stage's failure is an event; only an abort throws. */
export async function performStep(
  step: Step,
  adapters: Adapters,
  supervision: Supervision,
  context: StressContext = {},
): Promise<StageEvent> {
  const start = performance.now();
  const outcome = await performStage(
    step,
    adapters,
    supervision,
    context,
  ).catch((error: unknown): StageOutcome => {
    supervision.signal.throwIfAborted();
    return { type: "failed", failure: failureOf(step.type, error) };
  });
  return {
    ...outcome,
    seconds: (performance.now() - start) / 1000,
    at: new Date().toISOString(),
  };
}
