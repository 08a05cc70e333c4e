import { referenceOf } from "#model/weights/checkpoint/model-reference.ts";
import {
  type SubmissionRecord,
  hasFormerDefaults,
  openAttempt,
} from "./record.ts";
import { type Job, STAGES, type Stage, type StepInput } from "./stages.ts";

/** The stages that a job performs. The planner itself renders the manifest, once GPUs are free. */
export type JobStage = Exclude<Stage, "render">;

export type StepInputs = {
  [S in JobStage]: ReturnType<(typeof STAGES)[S]["step"]>;
};

/** One stage's work, with all the input that it needs. */
export type Step<Of extends JobStage = JobStage> = {
  [S in Of]: { stage: S; input: StepInputs[S] };
}[Of];

const BUILDERS: {
  [S in JobStage]: { step: (input: StepInput) => StepInputs[S] };
} = STAGES;

function stepOf<S extends JobStage>(stage: S, input: StepInput): Step<S> {
  return { stage, input: BUILDERS[stage].step(input) };
}

/** Undefined if no stage is left, or if the version is waiting for GPUs or for a reference. */
export function nextStep(record: SubmissionRecord): Step | undefined {
  const attempt = openAttempt(record);
  const stage = attempt?.todo[0];
  if (attempt === undefined || stage === undefined || stage === "render") {
    return undefined;
  }
  if (stage === "evaluate" && attempt.source?.needs) {
    return undefined;
  }
  const { submission } = attempt;
  return stepOf(stage, {
    ...attempt,
    id: record.id,
    fingerprint: record.fingerprint,
    hasFormerDefaults: hasFormerDefaults(record),
    reference: record.reference,
    isMeasured: attempt === record.main && record.passed_at !== undefined,
    evaluates: attempt.todo.includes("evaluate"),
    hasProvisionalId: record.provisional_id ?? false,
    model: {
      ...referenceOf(submission),
      revision: record.model?.commit ?? submission.revision,
    },
    recipe: record.main.weights?.recipe,
  });
}

/** The workflow job that performs the record's next step. */
export function nextJob(record: SubmissionRecord): Job | undefined {
  const step = nextStep(record);
  return step && STAGES[step.stage].job;
}

/** True if the version is about to be checked, and then measured. One that has passed only looks for its weights. */
export function needsCheck(record: SubmissionRecord): boolean {
  const step = nextStep(record);
  return step?.stage === "check" && !step.input.kept;
}
