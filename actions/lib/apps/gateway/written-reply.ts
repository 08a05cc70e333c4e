// Answers a chat or a completion whose reply the engine cannot give by itself, in OpenAI's form.

import { randomUUID } from "node:crypto";
import { pick, sumBy, uniq } from "es-toolkit";
import { type Json, listIn } from "#base/documents/parse-json.ts";
import {
  type Conversation,
  conversationOfTurns,
} from "#model/prompt/conversation.ts";
import { hasOwnTemplate } from "#serving/replies/profile.ts";
import { type Obstacle, asksForNothing } from "./admission.ts";
import { validated } from "./http/body.ts";
import { type Exchange, sendEvent } from "./http/exchange.ts";
import { invalid } from "./http/http-error.ts";
import {
  textMessagesSchema,
  writtenRequestSchema,
} from "./http/openai-requests.ts";
import {
  type Answer,
  type Question,
  type Replies,
  listenerOf,
} from "./models/replies.ts";
import type { Version } from "./models/version.ts";

const NEED_VLLM = [
  "n",
  "best_of",
  "presence_penalty",
  "frequency_penalty",
  "logit_bias",
];
const FOR_TEMPLATE = ["messages", "chat_template_kwargs", "reasoning_effort"];
const HONOURED = [
  ...Object.keys(writtenRequestSchema.shape),
  ...NEED_VLLM,
  "max_tokens",
  "prompt",
  "cache_salt",
];
/** These change no reply. */
const IGNORED = [
  "model",
  "messages",
  "stream",
  "user",
  "safety_identifier",
  "prompt_cache_key",
  "prompt_cache_retention",
  "metadata",
  "store",
  "service_tier",
  "parallel_tool_calls",
];
/** The gateway reads only text from the engine. */
const UNREAD = ["tools", "logprobs", "top_logprobs"];

/** The request's fields for the engine. Refuses any that asks for something which this path cannot give. */
function fieldsOf(
  { route }: Version,
  request: Json,
  { cause, fix }: Obstacle,
): Json {
  const { max_completion_tokens: length, ...others } = request;
  if (length !== undefined && (others["max_tokens"] ?? length) !== length) {
    throw invalid("max_tokens", "it differs from max_completion_tokens");
  }
  const body: Json = { ...others, max_tokens: length ?? others["max_tokens"] };
  const isVllm = route.endpoint.engine === "vllm";
  const isOwn = hasOwnTemplate(route);
  const known = [...HONOURED, ...(isOwn ? FOR_TEMPLATE : [])];
  const isRefused = (key: string): boolean =>
    isVllm && isOwn
      ? UNREAD.includes(key)
      : ![...known, ...IGNORED].includes(key) ||
        (!isVllm && NEED_VLLM.includes(key) && body[key] !== 1);
  const refused = Object.keys(body).find(
    (key) => isRefused(key) && !asksForNothing(body[key]),
  );
  if (refused !== undefined) {
    throw invalid(refused.slice(0, 100), `${cause}, which rules this out`, fix);
  }
  return isVllm && isOwn ? body : pick(body, known);
}

function conversationOf(
  { route }: Version,
  request: Json,
  { fix }: Obstacle,
): Conversation {
  const { messages } = validated(textMessagesSchema, request, fix);
  for (const role of ["assistant", "user"]) {
    const names = uniq(
      messages.flatMap((one) => (one.role === role && one.name) || []),
    );
    if (names.length > 1 && !hasOwnTemplate(route)) {
      const cause = `the formatter has one name for the ${role}, and these have ${names.length}`;
      throw invalid(
        "messages",
        cause,
        "Use one name, or set formatter: chat_template in the model's file.",
      );
    }
  }
  return conversationOfTurns(messages);
}

function usageOf(answers: readonly Answer[]): object | undefined {
  const usages = answers.flatMap(({ usage }) => usage ?? []);
  const prompt_tokens = sumBy(usages, (usage) => usage.prompt_tokens);
  const completion_tokens = sumBy(usages, (usage) => usage.completion_tokens);
  const { completion_tokens_details } = usages[0] ?? {};
  const total_tokens = prompt_tokens + completion_tokens;
  return (
    usages[0] && {
      prompt_tokens,
      completion_tokens,
      total_tokens,
      completion_tokens_details,
    }
  );
}

export async function writeReply(
  replies: Replies,
  version: Version,
  {
    isChat,
    body,
    obstacle,
  }: { isChat: boolean; body: Json; obstacle: Obstacle },
  exchange: Exchange,
): Promise<object> {
  const { stream_options } = validated(writtenRequestSchema, body);
  const fields = fieldsOf(version, body, obstacle);
  const prompts =
    typeof body["prompt"] === "string"
      ? [body["prompt"]]
      : listIn(body["prompt"]);
  if (
    !isChat &&
    !(
      prompts.length > 0 &&
      prompts.every((one) => one && typeof one === "string")
    )
  ) {
    throw invalid(
      "prompt",
      `${obstacle.cause}, which takes only texts that are not empty`,
    );
  }
  const questions: Question[] = isChat
    ? [{ conversation: conversationOf(version, body, obstacle), fields }]
    : prompts.map((prompt) => ({ fields: { ...fields, prompt } }));

  const head = {
    id: `${isChat ? "chatcmpl" : "cmpl"}-${randomUUID()}`,
    object: isChat ? "chat.completion.chunk" : "text_completion",
    created: Math.floor(Date.now() / 1000),
    model: version.route.id,
  };
  const begun = new Set<number>();
  const send = (
    index: number,
    delta: { content?: string; reasoning?: string },
    finish_reason: string | null = null,
  ): void => {
    const role = begun.has(index) ? undefined : "assistant";
    begun.add(index);
    const piece = isChat
      ? { delta: { role, ...delta } }
      : { text: delta.content };
    sendEvent(exchange, {
      ...head,
      choices: [{ index, ...piece, logprobs: null, finish_reason }],
    });
  };
  const answers: Answer[] = [];
  for (const question of questions) {
    const listener = listenerOf(exchange, {
      onText: (content, index) => send(answers.length + index, { content }),
      onThought: (reasoning, index) => send(index, { reasoning }),
    });
    answers.push(await replies.answer(version, question, listener));
  }
  const choices = answers
    .flatMap(({ candidates }) => candidates)
    .map(({ text, reasoning, finish_reason = "stop" }, index) => {
      send(index, { content: "" }, finish_reason);
      const message = {
        role: "assistant",
        content: text,
        refusal: null,
        reasoning,
      };
      return {
        index,
        ...(isChat ? { message } : { text }),
        logprobs: null,
        finish_reason,
      };
    });
  const usage = usageOf(answers);
  if (stream_options?.include_usage) {
    sendEvent(exchange, { ...head, choices: [], usage });
  }
  return {
    ...head,
    object: isChat ? "chat.completion" : head.object,
    choices,
    usage,
  };
}
