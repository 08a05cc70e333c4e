// Lays an OpenAI request over a submission's defaults, and refuses what that version cannot do.

import { isNil, union, uniq } from "es-toolkit";
import type { Conversation, Message } from "#model/prompt/conversation.ts";
import { TOKEN_LIKE } from "#model/prompt/foreign-tokens.ts";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { MAX_STOP_WORDS } from "#spec/submission/schema.ts";
import { HttpError } from "./http/http-error.ts";
import {
  type ChatRequest,
  MAX_REPLIES,
  type TextRequest,
} from "./http/openai-requests.ts";
import type { Input, Question } from "./models/replies.ts";

const SAMPLING = [
  "temperature",
  "top_p",
  "top_k",
  "min_p",
  "presence_penalty",
  "frequency_penalty",
  "repetition_penalty",
  "best_of",
] as const;

/** A field, whether the request is at fault in it, and why. */
type Rule = [param: string, isBroken: unknown, why: string];

function enforce(rules: readonly Rule[]): void {
  const [param, , why] = rules.find(([, isBroken]) => isBroken) ?? [];
  if (param !== undefined) {
    throw new HttpError(
      400,
      `${param}: ${why}.`,
      "Change it, or leave it out.",
      { param },
    );
  }
}

/** What vLLM does and transformers does not. */
function vllmOnly(
  { id, endpoint }: Route,
  used: Record<string, unknown>,
): Rule[] {
  return endpoint.engine === "vllm"
    ? []
    : Object.entries(used).map(([param, isUsed]) => [
        param,
        isUsed,
        `${id} runs on transformers, and this value needs vLLM`,
      ]);
}

/** A request's stop words replace the submission's, except the special tokens that end a turn of its formatter. */
function stopWordsOf(
  { generation_params }: Route,
  stop: ChatRequest["stop"],
): string[] {
  const own = generation_params.stopping_words;
  const turnEnds = own.filter((word) => word.search(TOKEN_LIKE) === 0);
  return isNil(stop)
    ? own
    : union([stop].flat(), turnEnds).slice(0, MAX_STOP_WORDS);
}

function questionOf(
  route: Route,
  request: ChatRequest | TextRequest,
  inputs: Question["inputs"],
): Question {
  const {
    n: count,
    best_of,
    seed,
    logit_bias,
  } = { ...request, n: request.n ?? 1 };
  const newLimit =
    "messages" in request ? request.max_completion_tokens : undefined;
  const limit = newLimit ?? request.max_tokens;
  const lengthField = isNil(newLimit) ? "max_tokens" : "max_completion_tokens";
  const params = {
    ...route.generation_params,
    ...Object.fromEntries(
      SAMPLING.flatMap((name) =>
        isNil(request[name]) ? [] : [[name, request[name]]],
      ),
    ),
    stopping_words: stopWordsOf(route, request.stop),
    max_output_tokens: limit ?? route.generation_params.max_output_tokens,
  };
  const asksToPick = (best_of ?? 0) > count;
  const hasBias = Object.keys(logit_bias ?? {}).length > 0;
  enforce([
    [
      "max_tokens",
      (request.max_tokens ?? limit) !== limit,
      "it differs from max_completion_tokens",
    ],
    [
      "n",
      count * inputs.length > MAX_REPLIES,
      `a request may ask for ${MAX_REPLIES} replies, over all its prompts`,
    ],
    [
      "n",
      count > 1 && params.temperature === 0,
      "at temperature 0 every reply is the same",
    ],
    [
      lengthField,
      route.thinking && "messages" in request && limit === 1,
      "the thinking and the answer need a token each",
    ],
    ["best_of", (best_of ?? count) < count, "it is less than n"],
    [
      "best_of",
      asksToPick && !(route.reward && "messages" in request),
      "no reward model picks among these candidates",
    ],
    ...vllmOnly(route, {
      n: count > 1,
      best_of: asksToPick,
      presence_penalty: request.presence_penalty,
      frequency_penalty: request.frequency_penalty,
      logit_bias: hasBias,
    }),
  ]);
  return {
    inputs,
    params,
    count,
    hasClientParams: true,
    lengthField: isNil(limit) ? undefined : lengthField,
    extra: {
      seed: seed ?? undefined,
      logit_bias: hasBias ? logit_bias : undefined,
    },
  };
}

/** A chat template gets the system messages as they are. Other formatters get them as the persona. */
function conversationOf(
  { formatter }: Route,
  { messages }: ChatRequest,
): Conversation {
  const system: string[] = [];
  const turns: Message[] = [];
  for (const { role, content: text } of messages) {
    if (role === "user" || role === "assistant") {
      turns.push({ role: role === "user" ? role : "bot", text });
    } else {
      system.push(text);
    }
  }
  const nameOf = (role: string): string | undefined => {
    const names = uniq(
      messages
        .filter((one) => one.role === role && one.name)
        .map(({ name }) => name),
    );
    enforce([
      [
        "messages",
        names.length > 1,
        `the formatter has one name for the ${role}, and these have ${names.length}`,
      ],
      [
        "messages",
        names.length > 0 && "preset" in formatter,
        "a chat template gets no name",
      ],
    ]);
    return names[0] ?? undefined;
  };
  return {
    bot_name: nameOf("assistant") ?? "Bot",
    user_name: nameOf("user") ?? "User",
    memory: "preset" in formatter ? "" : system.join("\n"),
    prompt: "preset" in formatter ? system.join("\n") : "",
    messages: turns,
  };
}

export function chatQuestion(route: Route, request: ChatRequest): Question {
  return questionOf(route, request, [
    { conversation: conversationOf(route, request) },
  ]);
}

export function textQuestion(route: Route, request: TextRequest): Question {
  const { prompt: prompts, echo, logprobs, stream } = request;
  enforce([
    [
      "prompt",
      prompts.length > MAX_REPLIES,
      `a request may hold ${MAX_REPLIES} prompts`,
    ],
    ["logprobs", stream && !isNil(logprobs), "they are not streamed"],
    ["max_tokens", request.max_tokens === 0 && !echo, "0 needs echo"],
    ...vllmOnly(route, {
      prompt: prompts.some((one) => typeof one !== "string"),
      echo,
      logprobs: !isNil(logprobs),
    }),
  ]);
  // Whoever sends token ids or asks for an echo counts on each token's position, so nothing is cut.
  const inputOf = (prompt: string | number[]): Input =>
    typeof prompt === "string" && !echo
      ? { text: prompt }
      : { verbatim: prompt };
  const [first, ...others] = prompts;
  const question = questionOf(route, request, [
    inputOf(first),
    ...others.map(inputOf),
  ]);
  const extra = {
    ...question.extra,
    echo: echo || undefined,
    logprobs: logprobs ?? undefined,
  };
  return { ...question, extra };
}
