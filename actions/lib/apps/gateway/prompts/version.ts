import { once } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import type { Formatter, Prompt } from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { ThinkingMarks } from "#model/prompt/thinking.ts";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import type { SharedTokenizer } from "./tokenizers.ts";

/** Leaves the text of one message as it is. */
const NO_FORMATTER: Formatter = {
  memory_template: "",
  prompt_template: "",
  bot_template: "",
  user_template: "{message}",
  response_template: "",
  truncate_by_message: false,
};
const NO_CHARACTER = { bot_name: "", user_name: "", memory: "", prompt: "" };

/** Builds one version's prompts, each truncated to its max_input_tokens. */
export interface Prompter {
  /** Set if the version thinks before it answers. */
  marks: ThinkingMarks | undefined;
  ofConversation(conversation: Conversation): Promise<Prompt>;
  ofText(text: string): Promise<Prompt>;
}

export interface Version {
  route: Route;
  /** Equal for the versions that one service serves. */
  service: string;
  /** Waits for the tokenizer, and rejects if it cannot be loaded. */
  prompter(): Promise<Prompter>;
}

function prompterOf(route: Route, tokenizer: SharedTokenizer): Prompter {
  const { specialTokens, chatTemplate } = tokenizer;
  const maxTokens = route.generation_params.max_input_tokens;
  const builder = (
    formatter: Formatter,
    thinks = false,
  ): Prompter["ofConversation"] => {
    const format = {
      formatter,
      thinks,
      maxTokens,
      specialTokens,
      chatTemplate,
    };
    const keyed = { ...format, key: digestOf(format) };
    return (conversation) => tokenizer.promptOf(keyed, conversation);
  };
  const unformatted = builder(NO_FORMATTER);
  return {
    marks: route.thinking ? tokenizer.marks : undefined,
    ofConversation: builder(route.formatter, route.thinking),
    ofText: (text) =>
      unformatted({ ...NO_CHARACTER, messages: [{ role: "user", text }] }),
  };
}

export function versionOf(
  route: Route,
  tokenizer: Promise<SharedTokenizer>,
): Version {
  return {
    route,
    service: `${route.endpoint.url} ${route.endpoint.model}`,
    prompter: once(async () => prompterOf(route, await tokenizer)),
  };
}
