// Finds before any GPU is used what would go wrong in a version's prompts and replies.

import { compact } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import { type Prompt, prompterOf } from "#model/prompt/build-prompt.ts";
import { type Conversation, turnsOf } from "#model/prompt/conversation.ts";
import { foreignTokens } from "#model/prompt/foreign-tokens.ts";
import type { ModelDefaults } from "#model/prompt/model-defaults.ts";
import { opensThinking } from "#model/prompt/thinking.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import { dimensionsOf } from "#model/weights/checkpoint/architectures.ts";
import type { Checkpoint } from "#model/weights/checkpoint/checkpoint.ts";
import { parsersIn, takesThinkingBudget } from "#serving/manifest/parsers.ts";
import type { Service } from "#serving/manifest/service.ts";
import { isLeftOut, withModelDefaults } from "#spec/submission/defaults.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";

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

interface Subject {
  checkpoint: Checkpoint;
  tokenizer: ModelTokenizer;
  defaults: ModelDefaults;
  missedTurnEnd: string | undefined;
  service: Service;
}

/** A tokenizer that was given new tokens needs a model whose embedding has grown too. */
function checkVocabulary(
  text: string,
  { tokenizer, checkpoint: { name, config } }: Subject,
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

/** The sample's prompt is absent if the model's own template cannot be rendered here. */
export async function checkPrompt(
  submission: ModelSubmission,
  subject: Subject,
): Promise<{ prompt: Prompt | undefined; warnings: string[] }> {
  const { tokenizer, defaults, missedTurnEnd, service } = subject;
  const { formatter, generation_params: params } = withModelDefaults(
    submission,
    defaults,
  );
  const isOwn = "preset" in formatter;
  if (isOwn && defaults.template === undefined) {
    throw new InputError(
      "The formatter is chat_template, but the model has no chat template.",
      {
        fix: "Set formatter to a preset, such as chatml, or write your own templates.",
        field: "formatter",
      },
    );
  }
  const { thinking: thinks } = submission;
  const limit = params.max_input_tokens ?? service.context_tokens;
  const render = prompterOf(tokenizer);
  const { prompt, failure } = await (
    isOwn
      ? render({ messages: turnsOf(SAMPLE), limit, thinks })
          .catch(() =>
            render({ messages: turnsOf(SAMPLE, true), limit, thinks }),
          )
          .catch((error: Error) => ({ failure: error.message }))
      : render({
          conversation: SAMPLE,
          formatter,
          limit,
          thinks,
        })
  ).then((result): { prompt?: Prompt; failure?: string } => result);
  checkVocabulary(prompt?.text ?? "", subject);

  const unknown = isOwn ? [] : foreignTokens(formatter, tokenizer);
  const isUnbounded = !takesThinkingBudget(
    parsersIn(service.vllm_args).reasoning_parser,
  );
  const warnings = compact([
    failure &&
      `${failure} So no sample prompt is shown. The engine renders the template for requests.`,
    !isOwn &&
      isLeftOut(submission.formatter) &&
      "The model has no chat template, so it gets the formatter pygmalion, and a reply ends with its first line. If it was trained on another format, set formatter.",
    unknown.length > 0 &&
      `The model's tokenizer lacks ${unknown.join(", ")}, so the formatter may be meant for another model. Try formatter: chat_template.`,
    isOwn &&
      missedTurnEnd &&
      !params.stopping_words.includes(missedTurnEnd) &&
      `The chat template ends a turn with ${missedTurnEnd}, which is not among the model's eos_token_id, so replies may run on. Add it to stopping_words.`,
    tokenizer.losesSpaces &&
      'tokenizer.json is byte-level, but its tokenizer_class is Llama\'s, so transformers may drop the spaces from every prompt. Set "tokenizer_class": "PreTrainedTokenizerFast" in tokenizer_config.json.',
    !thinks &&
      (isOwn
        ? defaults.template?.thinks === "always"
        : opensThinking(prompt?.text ?? "")) &&
      `The model thinks before every reply, which ${isOwn ? "takes longer than the stress check expects" : "would be taken for its answer"}. Add thinking: true.`,
    params.max_thinking_tokens &&
      isUnbounded &&
      "The service has no reasoning parser that can end the thinking, so max_thinking_tokens bounds only the thinking and the answer together. Set serving.reasoning_parser, if vLLM has one for this model.",
  ]);
  return { prompt, warnings };
}
