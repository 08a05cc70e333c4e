// Lays a request over a version's defaults. The gateway and every measurement build their requests here.

import { compact, pick, union } from "es-toolkit";
import { type Json, fieldOf, listIn } from "#base/documents/parse-json.ts";
import type { Prompt } from "#model/prompt/build-prompt.ts";
import { thinkingSwitch } from "#model/prompt/chat-template.ts";
import { TOKEN_LIKE } from "#model/prompt/foreign-tokens.ts";
import { CLOSING_TOKENS } from "#model/prompt/thinking.ts";
import {
  type GenerationParams,
  THINKING_TOKENS,
} from "#spec/submission/schema.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import { takesThinkingBudget } from "../manifest/parsers.ts";
import { type Profile, hasOwnTemplate } from "./profile.ts";

/** An engine's routes, each with its names for a reply's length and for the stop words. */
export const APIS = {
  chat: { path: "/v1/chat/completions", limit: "max_tokens", stop: "stop" },
  text: { path: "/v1/completions", limit: "max_tokens", stop: "stop" },
  responses: {
    path: "/v1/responses",
    limit: "max_output_tokens",
    stop: "stop",
  },
  messages: {
    path: "/v1/messages",
    limit: "max_tokens",
    stop: "stop_sequences",
  },
} as const;

export type Api = keyof typeof APIS;

export const SAMPLING = [
  "temperature",
  "top_p",
  "min_p",
  "top_k",
  "presence_penalty",
  "frequency_penalty",
  "repetition_penalty",
] as const;

/** The `n` to request, as vLLM has no best_of. vLLM refuses n > 1 at temperature 0, and transformers always does. */
export function candidatesOf(
  { endpoint, generation_params: params }: Profile,
  { temperature = params.temperature, best_of = params.best_of }: Json = {},
): number {
  return temperature === 0 || endpoint.engine !== "vllm" ? 1 : Number(best_of);
}

/** Whether the model will think before its reply to a conversation. */
export function willThink(profile: Profile, body: Json = {}): boolean {
  const { thinking = false, template } = profile;
  if (!hasOwnTemplate(profile) || (template?.thinks === "never" && !thinking)) {
    return thinking;
  }
  const kwargs = body["chat_template_kwargs"];
  const effort =
    body["reasoning_effort"] ??
    fieldOf(body["reasoning"], "effort") ??
    fieldOf(body["thinking"], "type");
  const isAsked =
    fieldOf(kwargs, "enable_thinking") ??
    fieldOf(kwargs, "thinking") ??
    (effort ? effort !== "none" && effort !== "disabled" : thinking);
  return template?.thinks === "always" || Boolean(isAsked);
}

export function asksForTools({ tools, tool_choice: choice }: Json): boolean {
  return (
    listIn(tools).length > 0 && (fieldOf(choice, "type") ?? choice) !== "none"
  );
}

/** Whether the reply is to be prose. A version's own stop words would cut JSON or a tool call short. */
export function isProse(body: Json): boolean {
  const format =
    body["response_format"] ??
    fieldOf(body["text"] ?? body["output_config"], "format");
  const isText = (fieldOf(format, "type") ?? "text") === "text";
  return isText && !body["structured_outputs"] && !asksForTools(body);
}

/** A request's stop words replace the version's, except the special tokens that end a turn. */
export function stopWordsOf(profile: Profile, api: Api, body: Json): unknown[] {
  const own = profile.generation_params.stopping_words;
  const asked = body[APIS[api].stop];
  return asked === undefined && isProse(body)
    ? own
    : union(
        [asked ?? []].flat(),
        own.filter((word) => word.search(TOKEN_LIKE) === 0),
      );
}

export function thinkingTokensOf(params: GenerationParams): number | undefined {
  return (
    params.max_thinking_tokens ?? (params.max_output_tokens && THINKING_TOKENS)
  );
}

/** The most tokens that follow a prompt: the reply's, and any thinking before it. Undefined is no limit. */
export function outputTokensOf(
  params: GenerationParams,
  thinks: boolean | undefined,
): number | undefined {
  const thinking = thinks
    ? (thinkingTokensOf(params) ?? 0) + CLOSING_TOKENS
    : 0;
  return params.max_output_tokens && params.max_output_tokens + thinking;
}

/** The body for vLLM: `body` under the service's name, with the defaults that it leaves out. */
export function withDefaults(
  profile: Profile,
  api: Api,
  body: Json,
  thinks = api !== "text" && willThink(profile, body),
): Json {
  const { generation_params: params, context_tokens: context } = profile;
  const { limit, stop } = APIS[api];
  const request: Json = { ...pick(params, SAMPLING), ...body };
  request["model"] = profile.endpoint.model;

  const asked = body["max_completion_tokens"] ?? body[limit];
  // vLLM ends a completion at 16 tokens by default. Anthropic's clients must name a length without knowing the context.
  const length =
    api === "messages" || asked === undefined
      ? Number(asked ?? outputTokensOf(params, thinks) ?? Infinity)
      : undefined;
  if (length !== undefined && (length < Infinity || api === "text")) {
    request[limit] = Math.min(length, context ?? length);
  }
  const budget = thinks ? thinkingTokensOf(params) : undefined;
  if (budget && takesThinkingBudget(profile.reasoning_parser)) {
    const half = Math.ceil(Number(asked ?? Infinity) / 2);
    request["thinking_token_budget"] ??= Math.min(budget, half);
  }

  // The engine would apply the version's stop words to the thinking too.
  if (!thinks && (api === "text" || params.stopping_words.length > 0)) {
    request[stop] = stopWordsOf(profile, api, body);
  }
  if (params.stopping_words.length > 0 || !hasOwnTemplate(profile)) {
    // Otherwise stop words that are special tokens never match.
    request["skip_special_tokens"] ??= false;
  }
  if (api !== "text" && (thinks || profile.template?.thinks !== "never")) {
    const kwargs = body["chat_template_kwargs"];
    request["chat_template_kwargs"] = Object.assign(
      thinkingSwitch(thinks),
      kwargs,
    );
  }
  return request;
}

/** The fields that give the engine these prompts, each with one BOS. */
export function promptFields({ engine }: Endpoint, prompts: Prompt[]): Json {
  const prefix = prompts.find((one) => one.ownPrefix !== undefined)?.ownPrefix;
  // transformers always adds the tokenizer's prefix.
  const lead = engine === "vllm" ? (prefix ?? "") : "";
  const texts = prompts.map(
    ({ text, ownPrefix }) => lead + text.slice(ownPrefix?.length),
  );
  return {
    prompt: texts.length > 1 ? texts : texts[0],
    add_special_tokens: prefix === undefined,
  };
}

/** transformers refuses the fields that it does not know, and takes sampling as a text of its own. */
export function inDialectOf(
  { endpoint, context_tokens }: Profile,
  request: Json,
): Json {
  if (endpoint.engine === "vllm") {
    return request;
  }
  const { temperature, top_p, top_k, min_p, stop } = request;
  const sampling = temperature !== 0 && {
    temperature,
    top_p,
    top_k: Math.max(0, Number(top_k)),
    min_p: min_p || undefined,
  };
  return {
    ...pick(request, [
      "prompt",
      "messages",
      "chat_template_kwargs",
      "seed",
      "stream",
    ]),
    max_tokens:
      request["max_completion_tokens"] ??
      request["max_tokens"] ??
      context_tokens,
    stop: [stop ?? []].flat().length > 0 ? [stop].flat() : undefined,
    // transformers refuses an integer for either of these.
    generation_config: JSON.stringify({
      do_sample: Boolean(sampling),
      ...sampling,
      repetition_penalty: request["repetition_penalty"] ?? 1,
    }).replaceAll(/"(temperature|repetition_penalty)":\d+(?=[,}])/g, "$&.0"),
  };
}

/** Notes for the report on how this engine differs from vLLM for this version. `addedAfter` is what its tokenizer appends to a text. */
export function engineLimits(profile: Profile, addedAfter: string[]): string[] {
  const { endpoint, generation_params: params } = profile;
  return endpoint.engine === "vllm"
    ? []
    : compact([
        "transformers served this on the CPU, without quantizing activations, so the latencies do not predict those of vLLM on a GPU.",
        params.best_of > 1 &&
          params.temperature > 0 &&
          `transformers draws one candidate for each reply, where best_of asks for ${params.best_of}.`,
        (params.presence_penalty !== 0 || params.frequency_penalty !== 0) &&
          "transformers has no presence or frequency penalty, so they were not applied.",
        addedAfter.length > 0 &&
          !hasOwnTemplate(profile) &&
          `transformers lets the tokenizer end each prompt with ${addedAfter.join("")}, which harms replies. Save it with add_eos_token=False.`,
      ]);
}
