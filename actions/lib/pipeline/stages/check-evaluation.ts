// Finds before any GPU is used what would go wrong in the evaluation.

import { InputError } from "#base/errors.ts";
import type { Vocabulary } from "#model/prompt/tokenizer.ts";
import {
  readJudgedSet,
  readTextSet,
  tokenIdsOf,
} from "#serving/evaluation/sets.ts";
import {
  evaluationLimitsOf,
  evaluationOptionsOf,
} from "#spec/settings/evaluation-schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Placement } from "../record/placement.ts";
import type { Source } from "../record/source.ts";
import type { CheckAdapters } from "./adapters.ts";
import { needsSource, planSource } from "./plan-source.ts";
import type { OpenedModel } from "./preflight.ts";

export interface EvaluationCheck {
  source?: Source;
  /** For the pull request's check. */
  warning?: string;
}

export async function checkEvaluation(
  submission: ModelSubmission,
  model: OpenedModel & Pick<Placement, "weights"> & { tokenizer: Vocabulary },
  adapters: CheckAdapters,
  signal: AbortSignal,
): Promise<EvaluationCheck> {
  const { settings, openFile } = adapters;
  const options = evaluationOptionsOf(submission);
  const limits = evaluationLimitsOf(submission, settings.policy);
  if (options.mode === "none") {
    return {};
  }
  if (limits.min_win_rate !== undefined && !settings.evaluation.judge) {
    throw new InputError(
      "min_win_rate needs a judge, and paddock.yaml has none.",
      {
        fix: "Remove the limit, or ask the operator to set evaluation.judge.",
        field: "evaluation.limits.min_win_rate",
      },
    );
  }
  if (options.texts !== undefined) {
    tokenIdsOf((await readTextSet(options, openFile)).items, model.tokenizer);
  }
  if (options.conversations !== undefined) {
    await readJudgedSet(options, openFile);
  }
  if (!needsSource(submission, model.weights)) {
    const isDoubtful =
      model.weights.recipe.mode === "w4a16" &&
      options.against === "predecessor";
    return isDoubtful
      ? {
          warning:
            "4-bit weights can cost much quality. To measure how much, add evaluation: { against: source }.",
        }
      : {};
  }
  try {
    return { source: await planSource(submission, model, adapters, signal) };
  } catch (error) {
    if (!(error instanceof InputError)) {
      throw error;
    }
    throw new InputError(
      `The source cannot be served unquantized. ${error.message}`,
      {
        fix: "Compare with the predecessor, or with a version's id.",
        field: "evaluation.against",
      },
    );
  }
}
