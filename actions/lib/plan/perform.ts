import type { OpenFile } from "../documents/json-lines.ts";
import { explain } from "../errors.ts";
import type { Service } from "../manifest/service.ts";
import type { Supervision } from "../progress.ts";
import { loadTokenizer } from "../prompt/tokenizer.ts";
import { excerpt } from "../report/printable.ts";
import type { Endpoint } from "../rollout/endpoint.ts";
import type { Settings } from "../settings/schema.ts";
import { runStressCheck } from "../stress/stress-check.ts";
import type { ModelReference } from "../submission/model-reference.ts";
import { orElse } from "../tolerate.ts";
import { readCalibration } from "../weights/calibration.ts";
import { readCheckpoint } from "../weights/checkpoint.ts";
import { limitsOf } from "../weights/limits.ts";
import { planWeights } from "../weights/plan.ts";
import {
  describeForeign,
  findPublished,
  type Organization,
} from "../weights/published.ts";
import type { Workshop } from "../weights/python-engine.ts";
import type { ModelSource } from "../weights/source.ts";
import { storeWeights } from "../weights/store-weights.ts";
import type { WeightStore } from "../weights/store.ts";
import type { WeightsIndex } from "../weights/weights-index.ts";
import { checkSubmission } from "./check.ts";
import { readingFolder, type Placement } from "./placement.ts";
import type { Failure, Stage } from "./record.ts";
import type { StageEvent, StageOutcome } from "./stage-events.ts";
import type { Step } from "./steps.ts";

export const PARALLEL_CHECKS = 4;
const LONGEST_SENTENCE = 1000;
const LONGEST_LOG = 6000;

export interface Started {
  endpoint: Endpoint;
  warnings: string[];
}

/** A child process, or a cluster. */
export interface Serving {
  start(placement: Placement, supervision: Supervision): Promise<Started>;
  /** Throws what is known of a server's end, if it has ended. */
  assertAlive(service: Service, signal: AbortSignal): Promise<void>;
}

/** The outside world, as steps need it. */
export interface Adapters {
  settings: Settings;
  openSource: (
    model: ModelReference,
    signal: AbortSignal,
  ) => Promise<ModelSource>;
  openStore: (
    placement: Placement,
    signal: AbortSignal,
  ) => Promise<WeightStore>;
  /** Null where they are not stored, and undefined where the store cannot be asked. */
  findStored: (
    placement: Placement,
    signal: AbortSignal,
  ) => Promise<WeightsIndex | null | undefined>;
  openFile: OpenFile;
  workshop: Workshop;
  serving: Serving;
}

export type CheckAdapters = Pick<
  Adapters,
  "settings" | "openSource" | "findStored" | "openFile"
>;
export type Checked = Extract<StageOutcome, { type: "checked" }>;

export function organizationOf(
  { settings, openSource }: Pick<Adapters, "settings" | "openSource">,
  signal: AbortSignal,
): Organization {
  return {
    name: settings.hub.organization,
    open: (model_repo) => openSource({ model_repo }, signal),
  };
}

export async function performCheck(
  { model, submission, calibration_sha256 }: Extract<Step, { type: "check" }>,
  adapters: CheckAdapters,
  signal: AbortSignal,
): Promise<Checked> {
  const { model_repo, quantization } = submission;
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
    workshop: adapters.workshop,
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
    case "stress": {
      const tokenizer = await loadTokenizer(
        await adapters.openSource(step.model, signal),
      );
      const result = await runStressCheck({ ...step, tokenizer }, supervision);
      if (!result.passed) {
        // A server that died explains its failed requests better than they do.
        await adapters.serving.assertAlive(step.service, signal);
      }
      return { type: "stressed", result };
    }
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
): Promise<StageEvent> {
  const start = performance.now();
  const outcome = await performStage(step, adapters, supervision).catch(
    (error: unknown): StageOutcome => {
      supervision.signal.throwIfAborted();
      return { type: "failed", failure: failureOf(step.type, error) };
    },
  );
  return {
    ...outcome,
    seconds: (performance.now() - start) / 1000,
    at: new Date().toISOString(),
  };
}
