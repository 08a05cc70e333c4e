import { type Prompt, promptBuilder } from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { foreignTokens } from "#model/prompt/foreign-tokens.ts";
import { loadTokenizer } from "#model/prompt/tokenizer.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";
import type { Calibration } from "#model/weights/recipe/calibration.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Preflight } from "../record/preflight-schema.ts";
import { preflight } from "./preflight.ts";

/** Short enough to read whole, so that a reviewer sees every template at work. */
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

export interface Check {
  preflight: Preflight;
  prompt: Prompt;
  /** Warnings about the formatter. */
  formatterWarnings: string[];
}

/** Tries the model's headers and its tokenizer against a submission, and reads no weights. */
export async function checkSubmission(
  submission: ModelSubmission,
  source: ModelSource,
  settings: Settings,
  calibration: Calibration | undefined,
): Promise<Check> {
  const { formatter, generation_params } = submission;
  const checked = await preflight(submission, source, settings, calibration);
  const tokenizer = await loadTokenizer(source);
  const prompt = promptBuilder(
    formatter,
    tokenizer,
    generation_params.max_input_tokens,
  )(SAMPLE);

  const foreign = foreignTokens(formatter, tokenizer);
  const doubt = `The model's tokenizer lacks ${foreign.join(", ")}, so the formatter may be another model's. Try formatter: chat_template.`;
  return {
    preflight: checked,
    prompt,
    formatterWarnings: foreign.length > 0 ? [doubt] : [],
  };
}
