// The pipeline's stages, in the order in which an attempt goes through them.
import { pick } from "es-toolkit";
import type { ModelReference } from "#model/weights/checkpoint/model-reference.ts";
import type { Recipe } from "#model/weights/recipe/recipe.ts";
import type { Endpoint } from "#serving/manifest/endpoint.ts";
import type { ModelDefaults } from "#model/prompt/model-defaults.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Source } from "./source.ts";
import type { Placement } from "./placement.ts";

/** A model pinned to the commit in its record. */
export type PinnedModel = ModelReference & { revision: string };

/** The data that a step's input is built from. The optional fields are results of earlier stages. */
export interface StepInput extends Partial<Placement> {
  id: string;
  model: PinnedModel;
  submission: ModelSubmission;
  /** How this version's weights were made, if it has ever passed the check. */
  recipe?: Recipe;
  endpoint?: Endpoint;
  /** The version has passed on this service before, so the step changes neither its weights nor its place. */
  isMeasured: boolean;
  hasProvisionalId: boolean;
  fingerprint: string;
  evaluates: boolean;
  stress?: object;
  model_defaults?: ModelDefaults;
  source?: Source;
  /** Set for a reference, which only stores its measurements. */
  reference?: Pick<Source, "setup">;
  hasFormerDefaults: boolean;
}

/** The workflow jobs that perform steps, in the order in which they run. */
export const JOBS = ["plan", "upload", "deploy"] as const;

export type Job = (typeof JOBS)[number];

type StageDefinition = {
  /** The commit status paddock/<id>/<status>. Consecutive stages may share one, to save API requests. */
  status: string;
  /** Text for reports: the stage's name, and the title and sentence for a version at this stage. */
  label: { name: string; state: string; detail: string };
  /** What plans and commit messages call the stage's end. */
  event: string;
} & (
  | {
      job: Job;
      /** Builds the step's input. If an edit changes that input, the running step is cancelled and restarted. */
      step: (input: StepInput) => object;
    }
  /** No job is needed: the planner completes this stage. */
  | { job: null; step: null }
);

function required<T>(value: T | undefined): T {
  if (value === undefined) {
    throw new RangeError("A step needs the result of an earlier stage");
  }
  return value;
}

function placementOf({ weights, adapter, service }: StepInput): Placement {
  return { weights: required(weights), adapter, service: required(service) };
}

export const STAGES = {
  check: {
    status: "upload",
    label: {
      name: "Check",
      state: "Checking",
      detail: "The model's headers and tokenizer are being checked.",
    },
    event: "pass the check",
    job: "plan",
    step: (input) => {
      const {
        model,
        submission,
        recipe,
        evaluates,
        hasFormerDefaults,
        hasProvisionalId,
      } = input;
      return {
        model,
        submission,
        ...(recipe && { recipe }),
        evaluates,
        ...(hasFormerDefaults && { hasFormerDefaults }),
        // A version that comes back only looks for its weights.
        ...(input.isMeasured && { kept: placementOf(input) }),
        // The store has just failed to answer, or was not asked because a teardown is waiting.
        ...(hasProvisionalId && { avoidsStore: true }),
      };
    },
  },
  upload: {
    status: "upload",
    label: {
      name: "Weights",
      state: "Uploading",
      detail: "The weights are being written to the store.",
    },
    event: "store the weights",
    job: "upload",
    step: (input) => ({
      ...placementOf(input),
      model: input.model,
      isRestore: input.isMeasured,
      calibration_file: input.submission.quantization.calibration?.file,
    }),
  },
  render: {
    status: "deploy",
    label: { name: "Manifest", state: "Queued", detail: "Waiting for GPUs." },
    event: "reserve GPUs",
    job: null,
    step: null,
  },
  deploy: {
    status: "deploy",
    label: {
      name: "Start",
      state: "Starting",
      detail: "The manifest is committed, and the service is starting.",
    },
    event: "start the service",
    job: "deploy",
    step: (input) => ({
      ...placementOf(input),
      needsServer:
        !input.reference || input.submission.evaluation?.cases !== undefined,
      isMeasured: input.stress !== undefined,
    }),
  },
  stress: {
    status: "stress",
    label: {
      name: "Stress",
      state: "Stressing",
      detail: "The service is up, and the stress check is next.",
    },
    event: "end the stress check",
    job: "deploy",
    step: (input) => ({
      ...pick(input, [
        "id",
        "hasProvisionalId",
        "adapter",
        "model",
        "submission",
        "model_defaults",
      ]),
      service: required(input.service),
      endpoint: required(input.endpoint),
    }),
  },
  evaluate: {
    status: "evaluate",
    label: {
      name: "Evaluation",
      state: "Evaluating",
      detail: "The model's quality is being measured.",
    },
    event: "end the evaluation",
    job: "deploy",
    step: (input) => ({
      ...placementOf(input),
      ...pick(input, [
        "id",
        "fingerprint",
        "model",
        "submission",
        "model_defaults",
        "source",
        "reference",
      ]),
      isAsked: input.isMeasured,
      endpoint: required(input.endpoint),
    }),
  },
} as const satisfies Record<string, StageDefinition>;

export type Stage = keyof typeof STAGES;

export const STAGE_NAMES = Object.keys(STAGES).filter(
  (name): name is Stage => name in STAGES,
);
