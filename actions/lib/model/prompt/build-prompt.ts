import * as z from "zod";
import { InputError } from "#base/errors.ts";
import { renderChat } from "./chat-template.ts";
import { type Conversation, UNNAMED } from "./conversation.ts";
import { type Templates, renderTemplates } from "./templates.ts";
import { withThinkingOpen } from "./thinking.ts";
import type { ModelTokenizer } from "./tokenizer.ts";
import { lengthOf, truncate } from "./truncate.ts";

/** About twice the length of a token in English. */
const SAMPLED_CHARACTERS_PER_TOKEN = 8;
/** A sample starts in the middle of a word, so its count may be a few tokens too high. */
const SAMPLE_MARGIN = 16;
/** More than any context holds. */
const MOST_CHARACTERS = 2 ** 26;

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

/** A conversation for five templates, and a bare text, are truncated to `limit`. Messages for the model's own template are only rendered and counted. With no limit, nothing is counted, and `tokens` is 0. */
export type PromptInput = { limit: number; thinks?: boolean } & (
  | {
      conversation: Conversation;
      formatter: Templates & { truncate_by_message: boolean };
    }
  | { text: string }
  | { messages: unknown }
);

/** `cut` is the number of tokens that truncation took away. */
export type Prompter = (
  input: PromptInput,
) => Promise<{ prompt: Prompt; cut: number }>;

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

/** Approximate for a long text whose end alone is over the limit. Counting all of it could take seconds. */
function count(text: string, tokenizer: ModelTokenizer, limit: number): number {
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
  return tokenizer.count(text);
}

function promptOf(
  given: string,
  tokenizer: ModelTokenizer,
  tokensIn: (text: string) => number,
): Prompt {
  const { before, after } = tokenizer.added;
  const prefix = before.join("");
  const bare = withOneBos(
    given,
    prefix || tokenizer.specialTokens["bos_token"],
  );
  const hasPrefix = prefix !== "" && bare.startsWith(prefix);
  // If the tokenizer would repeat the prefix or append EOS, it must add no special tokens at all.
  if (hasPrefix || after.length > 0) {
    const text = hasPrefix ? bare : prefix + bare;
    return { text, tokens: tokensIn(text), ownPrefix: prefix };
  }
  const tokens = tokensIn(bare);
  return { text: bare, tokens: tokens + before.length };
}

export function prompterOf(tokenizer: ModelTokenizer): Prompter {
  return async ({ limit, thinks, ...input }) => {
    const tokensIn = (text: string, isExact = false): number =>
      limit === Infinity
        ? 0
        : count(text, tokenizer, isExact ? Infinity : limit);
    if ("messages" in input) {
      const text = renderChat(tokenizer, input.messages, thinks);
      return {
        prompt: { text, tokens: tokensIn(text) },
        cut: 0,
      };
    }
    const render = (conversation: Conversation): string => {
      if ("text" in input) {
        return conversation.messages[0]?.text ?? "";
      }
      if (lengthOf(conversation) > MOST_CHARACTERS) {
        throw new InputError("The prompt is too long for any model.", {
          fix: "Shorten the names, which the formatter repeats.",
        });
      }
      const text = renderTemplates(input.formatter, conversation);
      return thinks ? withThinkingOpen(text, tokenizer) : text;
    };
    const { built: prompt, cut } = await truncate(
      "text" in input
        ? { ...UNNAMED, messages: [{ role: "user", text: input.text }] }
        : input.conversation,
      {
        limit,
        byMessage: "formatter" in input && input.formatter.truncate_by_message,
        build: (one, isExact) =>
          promptOf(render(one), tokenizer, (text) => tokensIn(text, isExact)),
      },
    );
    if (prompt.tokens > limit) {
      throw new InputError(
        `The formatter needs ${prompt.tokens} tokens for the shortest prompt, and the limit is ${limit}.`,
        {
          fix: "Raise max_input_tokens, or shorten the templates.",
          field: "generation_params.max_input_tokens",
        },
      );
    }
    return {
      prompt: limit < Infinity ? prompt : { ...prompt, tokens: 0 },
      cut,
    };
  };
}
