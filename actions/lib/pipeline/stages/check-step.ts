import { InputError } from "#base/errors.ts";
import { orElse } from "#base/tolerate.ts";
import { type Prompt, promptBuilder } from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { foreignTokens } from "#model/prompt/foreign-tokens.ts";
import { opensThinking, thinkingMarksOf } from "#model/prompt/thinking.ts";
import { type ModelTokenizer, loadTokenizer } from "#model/prompt/tokenizer.ts";
import { readCheckpoint } from "#model/weights/adapter/read-checkpoint.ts";
import { dimensionsOf } from "#model/weights/checkpoint/architectures.ts";
import type { Checkpoint } from "#model/weights/checkpoint/checkpoint.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import {
  describeForeignRepo,
  findPublished,
} from "#model/weights/transfer/published.ts";
import { readWorkload } from "#serving/stress/workload.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { StageOutcome } from "../record/events.ts";
import { withAttemptFolder } from "../record/placement.ts";
import type { Preflight } from "../record/preflight-schema.ts";
import type { StepInputs } from "../record/steps.ts";
import { type CheckAdapters, organizationOf } from "./adapters.ts";
import { type EvaluationCheck, checkEvaluation } from "./check-evaluation.ts";
import { preflight } from "./preflight.ts";

export const PARALLEL_CHECKS = 4;
const MAX_TEMPERATURE = 2;

/** Short enough to read in full, and uses every template of a formatter. */
const SAMPLE: Conversation = {
  bot_name: "Keeper",
  user_name: "Traveller",
  memory: "A patient lighthouse keeper who answers with stories.",
  prompt: "A storm has stranded a traveller on the island.",
  messages: [
    { role: "bot", text: "*opens the door* Come in, before the wind does." },
    { role: "user", text: "Thank you. How long will this last?" },
  ],
};

export interface Checked {
  preflight: Preflight;
  prompt: Prompt;
  formatterWarnings: string[];
  evaluation?: EvaluationCheck;
  /** Whether the weights are already stored. Undefined if the store could not be queried. */
  stored: boolean | undefined;
  /** The Hub repo that the weights can be copied from. */
  published?: string;
}

/** A tokenizer that was given new tokens needs a model whose embedding has grown too. */
function checkVocabulary(
  { text }: Prompt,
  tokenizer: ModelTokenizer,
  { name, config }: Checkpoint,
): void {
  const rows = dimensionsOf(config).vocab_size ?? Infinity;
  const token = tokenizer
    .tokenize(text)
    .find((each) => (tokenizer.idOf(each) ?? 0) >= rows);
  if (token !== undefined) {
    throw new InputError(
      `The prompt has the token ${token}, whose id is ${tokenizer.idOf(token)}, but ${name} has embeddings for only ${rows} tokens.`,
      {
        fix: "Call resize_token_embeddings() before training and saving, or use a formatter without that token.",
        field: "formatter",
      },
    );
  }
}

function promptWarnings(
  { formatter, thinking }: ModelSubmission,
  prompt: Prompt,
  tokenizer: ModelTokenizer,
): string[] {
  const unknown = foreignTokens(formatter, tokenizer);
  return [
    unknown.length > 0 &&
      `The model's tokenizer lacks ${unknown.join(", ")}, so the formatter may be meant for another model. Try formatter: chat_template.`,
    tokenizer.losesSpaces &&
      'tokenizer.json is byte-level, but its tokenizer_class is Llama\'s, so transformers may drop the spaces from every prompt. Set "tokenizer_class": "PreTrainedTokenizerFast" in tokenizer_config.json.',
    !thinking &&
      opensThinking(prompt.text, thinkingMarksOf(tokenizer)) &&
      "The prompt opens the model's thinking, which would be taken for its reply. Add thinking: true.",
  ].filter((warning) => warning !== false);
}

/** Checks a submission against the model's headers and tokenizer, without reading any weights. */
export async function performCheck(
  { model, submission, calibration_sha256, evaluates }: StepInputs["check"],
  adapters: CheckAdapters,
  signal: AbortSignal,
): Promise<Checked> {
  const { model_repo, quantization, formatter, generation_params } = submission;
  const { settings, openFile } = adapters;
  // Not in the schema, so that the records and merged files that hold a higher one stay readable.
  if (generation_params.temperature > MAX_TEMPERATURE) {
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
    calibration_sha256,
  );
  const checkpoint = await readCheckpoint(source);
  const opened = { source, checkpoint, isLocal: adapters.serving?.isLocal };
  const planned = await preflight(submission, opened, settings, calibration);
  const tokenizer = await loadTokenizer(source);
  const prompt = promptBuilder(
    formatter,
    tokenizer,
    generation_params.max_input_tokens,
    submission.thinking,
  )(SAMPLE);
  checkVocabulary(prompt, tokenizer, checkpoint);

  const { weights, service, warnings } = planned;
  const evaluation = evaluates
    ? await checkEvaluation(
        submission,
        { ...opened, tokenizer, weights },
        adapters,
        signal,
      )
    : undefined;
  const stored = await adapters.findStored(planned, signal);
  const published = await orElse(
    signal,
    () =>
      findPublished(organizationOf(adapters, signal), {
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
      service: withAttemptFolder(service, stored?.folder, model_repo),
      warnings: [...warnings, ...hubWarnings],
    },
    prompt,
    evaluation,
    formatterWarnings: promptWarnings(submission, prompt, tokenizer),
    stored: stored === undefined ? undefined : stored !== null,
    published: published?.state === "same" ? published.repo : undefined,
  };
}

export function checkOutcome(checked: Checked): StageOutcome {
  const { prompt, stored, formatterWarnings, evaluation } = checked;
  const { model, weights, service } = checked.preflight;
  const warnings = [...checked.preflight.warnings, ...formatterWarnings];
  const results = {
    weights,
    service,
    warnings,
    sample_prompt: prompt,
    source: evaluation?.source,
  };
  return stored
    ? { model, results: { ...results, weights_reused: true }, skips: "upload" }
    : { model, results };
}
