// The pipeline's stages, in the order in which an attempt goes through them.
import type { ModelReference } from "#model/weights/checkpoint/model-reference.ts";
import type { Recipe } from "#model/weights/recipe/recipe.ts";
import type { Endpoint } from "#serving/manifest/endpoint.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Placement } from "./placement.ts";

/** A model at the commit that its record holds. */
export type PinnedModel = ModelReference & { revision: string };

/** What a step is made from. The optional fields come from earlier stages. */
export interface StepInput extends Partial<Placement> {
  id: string;
  model: PinnedModel;
  submission: ModelSubmission;
  /** How this version's weights were made, if it has ever passed the check. */
  recipe?: Recipe;
  endpoint?: Endpoint;
}

/** The workflow jobs that perform steps, in the order in which they run. */
export const JOBS = ["plan", "upload", "deploy"] as const;

export type Job = (typeof JOBS)[number];

type StageDefinition = {
  /** Reported as paddock/<id>/<status>. Neighbours may share one, which saves API requests. */
  status: string;
  /** How reports show the stage: its name, the state of a version that is at it, and why. */
  label: { name: string; state: string; detail: string };
  /** The stage's end: its name in `plan --json`, and its words in plans and commit messages. */
  event: { name: string; words: string };
} & (
  | {
      job: Job;
      /** The input of the work. When an edit changes it, running work is dropped and started again. */
      step: (input: StepInput) => object;
    }
  /** The planner itself passes this stage. */
  | { job: null; step: null }
);

function required<T>(value: T | undefined): T {
  if (value === undefined) {
    throw new RangeError("A step needs the result of an earlier stage");
  }
  return value;
}

function placementOf({ weights, service }: StepInput): Placement {
  return { weights: required(weights), service: required(service) };
}

export const STAGES = {
  check: {
    status: "upload",
    label: {
      name: "Check",
      state: "Checking",
      detail: "The model's headers and tokenizer are being checked.",
    },
    event: { name: "checked", words: "pass the check" },
    job: "plan",
    step: ({ model, submission, recipe }) => {
      // A version keeps its mode when the operator's default changes.
      const mode = submission.quantization.mode ?? recipe?.mode;
      const quantization = { ...submission.quantization, mode };
      const pinned: ModelSubmission = { ...submission, quantization };
      return {
        model,
        submission: pinned,
        calibration_sha256: recipe?.engine?.calibration?.sha256,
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
    event: { name: "uploaded", words: "store the weights" },
    job: "upload",
    step: (input) => ({
      ...placementOf(input),
      model: input.model,
      calibration_file: input.submission.quantization.calibration?.file,
    }),
  },
  render: {
    status: "deploy",
    label: { name: "Manifest", state: "Queued", detail: "Waiting for GPUs." },
    event: { name: "rendered", words: "reserve GPUs" },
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
    event: { name: "deployed", words: "start the service" },
    job: "deploy",
    step: placementOf,
  },
  stress: {
    status: "stress",
    label: {
      name: "Stress",
      state: "Stressing",
      detail: "The service is up, and the stress check is next.",
    },
    event: { name: "stressed", words: "end the stress check" },
    job: "deploy",
    step: ({ id, model, submission, service, endpoint }) => ({
      id,
      model,
      submission,
      service: required(service),
      endpoint: required(endpoint),
    }),
  },
} as const satisfies Record<string, StageDefinition>;

export type Stage = keyof typeof STAGES;

export const STAGE_NAMES = Object.keys(STAGES).filter(
  (name): name is Stage => name in STAGES,
);
