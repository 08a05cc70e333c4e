import { InputError } from "#base/errors.ts";
import { remember } from "#base/remember.ts";
import { orElse } from "#base/tolerate.ts";
import type { Prompt } from "#model/prompt/build-prompt.ts";
import {
  type ModelDefaults,
  readModelDefaults,
} from "#model/prompt/model-defaults.ts";
import { type ModelTokenizer, loadTokenizer } from "#model/prompt/tokenizer.ts";
import { readCheckpoint } from "#model/weights/adapter/read-checkpoint.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import {
  describeForeignRepo,
  findPublished,
} from "#model/weights/transfer/published.ts";
import { readWorkload } from "#serving/stress/workload.ts";
import type { StageOutcome } from "../record/end-stage.ts";
import {
  type Placement,
  adapterPlacementOf,
  withAttemptFolder,
} from "../record/placement.ts";
import type { Preflight } from "../record/preflight-schema.ts";
import type { StepInputs } from "../record/steps.ts";
import { type CheckAdapters, organizationOf } from "./adapters.ts";
import { type EvaluationCheck, checkEvaluation } from "./check-evaluation.ts";
import { checkPrompt } from "./check-prompt.ts";
import { preflight } from "./preflight.ts";
import { promptSourceOf } from "./share-base.ts";

export const PARALLEL_CHECKS = 4;
const MAX_TEMPERATURE = 2;
const tokenizers = new WeakMap<ModelSource, Promise<ModelTokenizer>>();

export interface Checked {
  preflight: Preflight;
  model_defaults: ModelDefaults;
  prompt: Prompt | undefined;
  formatterWarnings: string[];
  evaluation?: EvaluationCheck;
  /** Whether the weights are already stored. Undefined if the store could not be queried. */
  stored: boolean | undefined;
  /** Set if a shared adapter is not known to be stored. `stored` is then about its base. */
  lacksAdapter?: boolean;
  /** The Hub repo that the weights can be copied from. */
  published?: string;
}

export async function lacksAdapterOf(
  placement: Placement,
  { findStored }: Pick<CheckAdapters, "findStored">,
  signal: AbortSignal,
): Promise<boolean> {
  const adapter = adapterPlacementOf(placement);
  return adapter !== undefined && !(await findStored(adapter, signal));
}

/** Checks a submission against the model's headers and tokenizer, without reading any weights. */
export async function performCheck(
  {
    model,
    submission,
    recipe,
    evaluates,
    hasFormerDefaults,
  }: StepInputs["check"],
  adapters: CheckAdapters,
  signal: AbortSignal,
): Promise<Checked> {
  const { model_repo, quantization, generation_params } = submission;
  const { settings, openFile } = adapters;
  // Not in the schema, so that the records and merged files that hold a higher one stay readable.
  if ((generation_params.temperature ?? 0) > MAX_TEMPERATURE) {
    throw new InputError(
      `The temperature is ${generation_params.temperature}, and vLLM refuses every request with one above ${MAX_TEMPERATURE}.`,
      {
        fix: `Set generation_params.temperature to ${MAX_TEMPERATURE} or less.`,
        field: "generation_params.temperature",
      },
    );
  }
  if (submission.stress.conversations !== undefined) {
    await readWorkload(submission, openFile);
  }
  const source = await adapters.openSource(model, signal);
  const calibration = await readCalibration(
    openFile,
    quantization.calibration?.file,
    recipe?.engine?.calibration?.sha256,
  );
  const checkpoint = await readCheckpoint(source);
  const prompted = promptSourceOf(submission, source);
  const tokenizer = await remember(tokenizers, prompted, () =>
    loadTokenizer(prompted),
  );
  const opened = {
    source,
    checkpoint,
    tokenizer,
    isLocal: adapters.serving?.isLocal,
    kept: recipe,
  };
  const planned = await preflight(submission, opened, settings, calibration);
  const { defaults: found, missedTurnEnd } = await readModelDefaults(
    source,
    tokenizer,
  );
  const defaults = hasFormerDefaults ? { ...found, sampling: {} } : found;
  const { prompt, warnings: formatterWarnings } = await checkPrompt(
    submission,
    {
      ...opened,
      defaults,
      missedTurnEnd,
      service: planned.service,
    },
  );

  const { weights, service, warnings } = planned;
  const evaluation = evaluates
    ? await checkEvaluation(
        { submission, model_defaults: defaults, weights, service },
        opened,
        adapters,
        signal,
      )
    : undefined;
  const stored = await adapters.findStored(planned, signal);
  const published = await orElse(
    signal,
    async () =>
      planned.adapter
        ? undefined
        : findPublished(organizationOf(adapters, signal), {
            model_repo,
            ...weights,
          }),
    () => undefined,
  );
  const hubWarnings =
    published?.state === "foreign"
      ? [
          `${describeForeignRepo(published.repo)} If it is the model that you want, submit it directly.`,
        ]
      : [];
  return {
    preflight: {
      ...planned,
      service: withAttemptFolder(service, stored?.folder),
      warnings: [...warnings, ...hubWarnings],
    },
    model_defaults: defaults,
    prompt,
    evaluation,
    formatterWarnings,
    stored: stored === undefined ? undefined : stored !== null,
    lacksAdapter:
      Boolean(stored) && (await lacksAdapterOf(planned, adapters, signal)),
    published: published?.state === "same" ? published.repo : undefined,
  };
}

export function checkOutcome(checked: Checked): StageOutcome {
  const { prompt, stored, formatterWarnings, evaluation } = checked;
  const { model, weights, adapter, service } = checked.preflight;
  const warnings = [...checked.preflight.warnings, ...formatterWarnings];
  const results = {
    weights,
    adapter,
    service,
    warnings,
    model_defaults: checked.model_defaults,
    sample_prompt: prompt,
    source: evaluation?.source,
  };
  return stored
    ? {
        model,
        results: { ...results, weights_reused: true },
        skips: checked.lacksAdapter ? undefined : "upload",
      }
    : { model, results };
}
