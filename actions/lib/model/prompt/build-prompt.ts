import { memoize } from "es-toolkit";
import * as z from "zod";
import { InputError } from "#base/errors.ts";
import { chatTemplateRenderer } from "./chat-template.ts";
import type { Conversation } from "./conversation.ts";
import { renderTemplates } from "./templates.ts";
import { opensThinking, thinkingMarksOf } from "./thinking.ts";
import type { ModelTokenizer } from "./tokenizer.ts";
import { truncate } from "./truncate.ts";

/** About twice the length of a token in English. */
const SAMPLED_CHARACTERS_PER_TOKEN = 8;
/** A sample starts in the middle of a word, so its count may be a few tokens too high. */
const SAMPLE_MARGIN = 16;

const truncation = z.object({ truncate_by_message: z.boolean() });

export const formatterSchema = z.union([
  truncation.extend({ preset: z.literal("chat_template") }),
  truncation.extend({
    memory_template: z.string(),
    prompt_template: z.string(),
    bot_template: z.string(),
    user_template: z.string(),
    response_template: z.string(),
  }),
]);

export type Formatter = z.infer<typeof formatterSchema>;

export const promptSchema = z.object({
  text: z.string(),
  /** The number of tokens that the model sees, including the tokenizer's BOS. */
  tokens: z.int(),
  /** If set, the engine must add no special tokens, because `text` already starts with this prefix of them. */
  ownPrefix: z.string().optional(),
});

export type Prompt = z.infer<typeof promptSchema>;

function withOneBos(text: string, bos: string | undefined): string {
  if (!bos || !text.trimStart().startsWith(bos)) {
    return text;
  }
  let rest = text;
  while (rest.trimStart().startsWith(bos)) {
    rest = rest.trimStart().slice(bos.length);
  }
  return bos + rest;
}

/** The approximate tokens of a text whose end alone is over the limit. Counting all of it could take seconds. */
function estimateIfTooLong(
  text: string,
  tokenizer: ModelTokenizer,
  limit: number,
): number | undefined {
  const least = limit + SAMPLE_MARGIN;
  for (
    let length = least * SAMPLED_CHARACTERS_PER_TOKEN;
    length < text.length;
    length *= 2
  ) {
    const tokens = tokenizer.count(text.slice(-length));
    if (tokens > least) {
      return Math.round((tokens * text.length) / length);
    }
  }
  return undefined;
}

/** Returns a function that renders a conversation as a prompt of at most `maxTokens` tokens. If the model `thinks`, the prompt opens its thinking. */
export function promptBuilder(
  formatter: Formatter,
  tokenizer: ModelTokenizer,
  maxTokens: number,
  thinks = false,
): (conversation: Conversation) => Prompt {
  const format =
    "preset" in formatter
      ? chatTemplateRenderer(tokenizer, thinks)
      : (conversation: Conversation) =>
          renderTemplates(formatter, conversation);
  const marks = thinkingMarksOf(tokenizer);
  const render = (conversation: Conversation): string => {
    const text = format(conversation);
    return thinks && !opensThinking(text, marks) ? text + marks.opening : text;
  };
  const { before, after } = tokenizer.added;
  const prefix = before.join("");

  const build = (conversation: Conversation): Prompt => {
    const rendered = withOneBos(
      render(conversation),
      prefix || tokenizer.specialTokens["bos_token"],
    );
    const estimate = estimateIfTooLong(rendered, tokenizer, maxTokens);
    if (estimate !== undefined) {
      return { text: rendered, tokens: estimate };
    }
    const hasPrefix = prefix !== "" && rendered.startsWith(prefix);
    // If the tokenizer would repeat the prefix or append EOS, it must add no special tokens at all.
    if (hasPrefix || after.length > 0) {
      const text = hasPrefix ? rendered : prefix + rendered;
      return { text, tokens: tokenizer.count(text), ownPrefix: prefix };
    }
    return {
      text: rendered,
      tokens: tokenizer.count(rendered) + before.length,
    };
  };

  return (conversation) => {
    const promptOf = memoize(build);
    const prompt = promptOf(
      truncate(conversation, {
        tokens: maxTokens,
        byMessage: formatter.truncate_by_message,
        measure: (candidate) => promptOf(candidate).tokens,
      }),
    );
    if (prompt.tokens > maxTokens) {
      throw new InputError(
        `The formatter needs ${prompt.tokens} tokens for the shortest prompt, and max_input_tokens is ${maxTokens}.`,
        {
          fix: "Raise max_input_tokens, or shorten the templates.",
          field: "generation_params.max_input_tokens",
        },
      );
    }
    return prompt;
  };
}
