// Does the work of a stage, through the adapters.
import { excerpt } from "#base/documents/printable.ts";
import { explain } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import type { Share } from "#model/weights/recipe/shares.ts";
import type { StageEnd, StageOutcome } from "../record/end-stage.ts";
import { attemptFolderOf } from "../record/placement.ts";
import type { JobStage, Step, StepInputs } from "../record/steps.ts";
import type { Adapters } from "./adapters.ts";
import { checkOutcome, lacksAdapterOf, performCheck } from "./check-step.ts";
import { performEvaluate } from "./evaluate-step.ts";
import type { Rivals } from "./rivals.ts";
import { type StressContext, performStress } from "./stress-step.ts";
import { performUpload } from "./upload-step.ts";

const MAX_MESSAGE_LENGTH = 1000;
const MAX_LOG_LENGTH = 6000;

/** What a step needs beyond its input. */
export interface StepContext extends StressContext, Rivals {
  /** The share of an upload that this runner does. */
  share?: Share;
}

type Performer<S extends JobStage> = (
  input: StepInputs[S],
  adapters: Adapters,
  supervision: Supervision,
  context: StepContext,
) => Promise<StageOutcome>;

const PERFORMERS: { [S in JobStage]: Performer<S> } = {
  async check(input, adapters, { signal }) {
    const findStored = input.avoidsStore
      ? () => Promise.resolve(undefined)
      : adapters.findStored;
    if (input.kept) {
      const index = await findStored(input.kept, signal);
      return index &&
        index.folder === attemptFolderOf(input.kept.service) &&
        !(await lacksAdapterOf(input.kept, adapters, signal))
        ? { skips: "upload" }
        : {};
    }
    return checkOutcome(
      await performCheck(input, { ...adapters, findStored }, signal),
    );
  },
  upload: performUpload,
  async deploy(input, { serving }, supervision) {
    const { endpoint, warnings } = await serving.start(input, supervision);
    return { results: { endpoint, engine: endpoint.engine, warnings } };
  },
  stress: performStress,
  evaluate: performEvaluate,
};

/** A failure is committed and posted, so its text is shortened and secrets are masked. */
function failureOf(error: unknown): StageOutcome["failure"] {
  const { fault, message, fix, events, log } = explain(error);
  return {
    fault,
    message: excerpt(message, MAX_MESSAGE_LENGTH),
    fix: excerpt(fix, MAX_MESSAGE_LENGTH),
    events: events && excerpt(events, MAX_LOG_LENGTH, "end"),
    log: log && excerpt(log, MAX_LOG_LENGTH, "end"),
  };
}

/** Performs a step and says how it ended. A failure is returned; only an abort throws. */
export async function performStep<S extends JobStage>(
  { stage, input }: Step<S>,
  adapters: Adapters,
  supervision: Supervision,
  context: StepContext = {},
): Promise<StageEnd> {
  const start = performance.now();
  const outcome = await PERFORMERS[stage](
    input,
    adapters,
    supervision,
    context,
  ).catch((error: unknown): StageOutcome => {
    supervision.signal.throwIfAborted();
    return { failure: failureOf(error) };
  });
  return {
    stage,
    ...outcome,
    seconds: (performance.now() - start) / 1000,
    at: new Date().toISOString(),
  };
}
