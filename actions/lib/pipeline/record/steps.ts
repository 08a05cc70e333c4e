import { stageOf } from "./attempt.ts";
import { type SubmissionRecord, mainAttempt, openAttempt } from "./record.ts";
import { type Job, STAGES, type Stage, type StepInput } from "./stages.ts";

/** The stages that a job performs. */
export type JobStage = {
  [S in Stage]: (typeof STAGES)[S]["job"] extends Job ? S : never;
}[Stage];

export type StepInputs = {
  [S in JobStage]: ReturnType<(typeof STAGES)[S]["step"]>;
};

/** A piece of work, with all that it takes to do it. */
export type Step<Of extends JobStage = JobStage> = {
  [S in Of]: { stage: S; input: StepInputs[S] };
}[Of];

const BUILDERS: {
  [S in JobStage]: { step: (input: StepInput) => StepInputs[S] };
} = STAGES;

function stepOf<S extends JobStage>(stage: S, input: StepInput): Step<S> {
  return { stage, input: BUILDERS[stage].step(input) };
}

function isJobStage(stage: Stage): stage is JobStage {
  return STAGES[stage].job !== null;
}

/** Undefined where nothing is left to do, or where the version waits for GPUs. */
export function nextStep(record: SubmissionRecord): Step | undefined {
  const attempt = openAttempt(record);
  const stage = attempt && stageOf(attempt);
  if (attempt === undefined || stage === undefined || !isJobStage(stage)) {
    return undefined;
  }
  const { model_repo, subfolder, revision } = attempt.submission;
  return stepOf(stage, {
    ...attempt,
    id: record.id,
    model: {
      model_repo,
      subfolder,
      revision: record.model?.commit ?? revision,
    },
    recipe: mainAttempt(record).weights?.recipe,
  });
}

/** The job that is to perform a record's next step. */
export function nextJob(record: SubmissionRecord): Job | undefined {
  const step = nextStep(record);
  return step && STAGES[step.stage].job;
}
