// Finds before any GPU is used what would go wrong in the evaluation.

import { InputError } from "#base/errors.ts";
import { formatOf } from "#model/weights/recipe/formats.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import { needsChatApi } from "#serving/cases/ask-cases.ts";
import type { Case } from "#serving/cases/case.ts";
import { assertJudged } from "#serving/cases/marker.ts";
import { scoredTextsOf } from "#serving/evaluation/scored-texts.ts";
import {
  readCaseSet,
  readJudgedSet,
  readTextSet,
} from "#serving/evaluation/sets.ts";
import { parsersIn } from "#serving/manifest/parsers.ts";
import { hasOwnTemplate } from "#serving/replies/profile.ts";
import {
  evaluationLimitsOf,
  evaluationOptionsOf,
} from "#spec/settings/evaluation-schema.ts";
import { withModelDefaults } from "#spec/submission/defaults.ts";
import type { Attempt } from "../record/attempt.ts";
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

type Planned = Pick<Attempt, "submission" | "model_defaults" | "service">;

/** Refuses a case that the gateway would refuse from an app. */
function assertServable(
  cases: readonly Case[],
  { submission, model_defaults, service }: Planned,
): void {
  const refuse = (one: Case | undefined, cause: string, fix: string): void => {
    if (one) {
      throw new InputError(`The case ${one.id} has ${cause}.`, {
        fix,
        field: "evaluation.cases",
      });
    }
  };
  if (!hasOwnTemplate(withModelDefaults(submission, model_defaults))) {
    refuse(
      cases.find(needsChatApi),
      "tools, a response_format or an image, which five templates cannot take",
      "Set formatter: chat_template.",
    );
  }
  const withTools = cases.filter(
    ({ request }) => request.tools && request.tool_choice !== "none",
  );
  if (service && !parsersIn(service.vllm_args).tool_parser) {
    refuse(
      withTools[0],
      "tools, and the service has no tool parser",
      "Set serving.tool_parser.",
    );
  }
  if (model_defaults?.template?.reads_tools === false) {
    refuse(
      withTools.find(
        ({ request }) => (request.tool_choice ?? "auto") === "auto",
      ),
      "tools, which the model's chat template ignores",
      "Force a call with tool_choice, or use a model that was trained for tools.",
    );
  }
}

/** Reads the files that `evaluation` names, which needs no look at the model. */
export async function checkSets(
  planned: Planned,
  { settings, openFile }: Pick<CheckAdapters, "settings" | "openFile">,
  tokenizer?: ModelTokenizer,
): Promise<void> {
  const options = evaluationOptionsOf(planned.submission);
  const limits = evaluationLimitsOf(planned.submission, settings.policy);
  const { judge } = settings.evaluation;
  if (limits.min_win_rate !== undefined && !judge) {
    throw new InputError(
      "min_win_rate needs a judge, and paddock.yaml has none.",
      {
        fix: "Remove the limit, or ask the operator to set evaluation.judge.",
        field: "evaluation.limits.min_win_rate",
      },
    );
  }
  const cases = await readCaseSet(options, openFile);
  assertJudged(cases, judge?.url !== undefined);
  assertServable(cases, planned);
  if (options.texts !== undefined) {
    const { items } = await readTextSet(options, openFile);
    if (tokenizer) {
      scoredTextsOf(items, tokenizer, planned.service?.context_tokens);
    }
  }
  if (options.conversations !== undefined) {
    await readJudgedSet(options, openFile);
  }
}

export async function checkEvaluation(
  planned: Planned & Placement,
  model: OpenedModel,
  adapters: CheckAdapters,
  signal: AbortSignal,
): Promise<EvaluationCheck> {
  const { submission, weights } = planned;
  const { mode, against } = evaluationOptionsOf(submission);
  if (mode === "none") {
    return {};
  }
  await checkSets(planned, adapters, model.tokenizer);
  if (!needsSource(submission, weights)) {
    const { recipe } = weights;
    const bits =
      recipe.mode === "none" ? undefined : formatOf(recipe).codes.bits;
    return bits === 4 && against === "predecessor"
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
    const cause =
      against === "base"
        ? "Its base cannot be served."
        : "The source cannot be served unquantized.";
    throw new InputError(`${cause} ${error.message}`, {
      fix: "Compare with the predecessor, or with a version's id.",
      field: "evaluation.against",
    });
  }
}
