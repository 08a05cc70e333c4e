// Decides what becomes of a request under /v1: passed on, answered by the gateway's own code, or refused.

import { isEqual } from "es-toolkit";
import { type Json, fieldOf, listIn } from "#base/documents/parse-json.ts";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { hasOwnTemplate } from "#serving/replies/profile.ts";
import {
  type Api,
  asksForTools,
  candidatesOf,
  isProse,
  willThink,
} from "#serving/replies/request.ts";
import { invalid } from "./http/http-error.ts";
import { MAX_REPLIES, type ModelRequest } from "./http/openai-requests.ts";

/** With these of vLLM's fields, a client could reach other hosts, jump the queue or exhaust the engine. */
const INTERNAL = new Set([
  "kv_transfer_params",
  "ec_transfer_params",
  "vllm_xargs",
  "priority",
  "request_id",
  "use_beam_search",
  "prompt_logprobs",
  "prompt_embeds",
  "mm_payload",
  "mm_processor_kwargs",
  "media_io_kwargs",
  "return_mm_kwargs",
]);
const CONVERSATION_FIELDS = [
  "messages",
  "input",
  "system",
  "previous_input_messages",
];
const MEDIA_KEY = /^(?:source|(?:image|audio|video|file)_url)$/;
const EMPTY = [
  false,
  0,
  "",
  "none",
  "auto",
  "text",
  [],
  {},
  ["text"],
  { type: "text" },
];
const USE_OWN_TEMPLATE =
  "Leave it out, or set formatter: chat_template in the model's file.";

export function asksForNothing(value: unknown): boolean {
  return EMPTY.some((empty) => isEqual(value, empty));
}

/** vLLM fetches any address that stands where an image, a sound or a film may. */
function refuseAddresses(field: string, conversation: unknown): void {
  const open = [conversation];
  while (open.length > 0) {
    const value = open.pop();
    for (const key in typeof value === "object" ? value : undefined) {
      const item = fieldOf(value, key);
      const url = MEDIA_KEY.test(key)
        ? (fieldOf(item, "url") ?? (key === "source" ? undefined : item))
        : undefined;
      if (typeof url === "string" && !url.startsWith("data:")) {
        throw invalid(
          field,
          "a model may not fetch an address",
          "Send the image itself, as a data: URL or in base64.",
        );
      }
      // A tool call's arguments are only text to the engine.
      if (typeof item === "object" && key !== "input" && key !== "arguments") {
        open.push(item);
      }
    }
  }
}

/** The request without its nulls, without an empty list of tools, and without vLLM's internal fields. */
export function cleaned(request: ModelRequest): Json {
  const hasTools = !asksForNothing(request["tools"] ?? []);
  const body: Json = {};
  for (const [key, value] of Object.entries(request)) {
    const isIdle = !hasTools && key.startsWith("tool") && asksForNothing(value);
    if (value !== null && !isIdle && !INTERNAL.has(key)) {
      body[key] = value;
    }
  }
  for (const field of CONVERSATION_FIELDS) {
    refuseAddresses(field, body[field]);
  }
  const { n, best_of, prompt } = request;
  const prompts = listIn(prompt).filter((one) => typeof one !== "number");
  if ((n ?? 1) * prompts.length > MAX_REPLIES) {
    throw invalid(
      "prompt",
      `a request may ask for ${MAX_REPLIES} replies, over all its prompts`,
    );
  }
  if (best_of && best_of < (n ?? 1)) {
    throw invalid("best_of", "it is less than n");
  }
  if (!asksForNothing(body["functions"] ?? [])) {
    throw invalid(
      "functions",
      "the engine would ignore them",
      "Send them as tools.",
    );
  }
  return body;
}

/** Whether a reward model picks the replies to this chat. */
export function isPicked(route: Route, body: Json): boolean {
  return (
    route.reward !== undefined &&
    candidatesOf(route, body) > Number(body["n"] ?? 1)
  );
}

function checkTools({ id, tool_parser, template }: Route, body: Json): void {
  const choice = body["tool_choice"];
  const mode = fieldOf(choice, "type") ?? choice ?? "auto";
  if (tool_parser === undefined) {
    throw invalid(
      "tools",
      `the service of ${id} has no tool parser`,
      `If the pull request's check names one, run paddock sync --redeploy ${id}. Or else set serving.tool_parser in its file.`,
    );
  }
  if (
    template?.reads_tools === false &&
    (mode === "auto" || mode === "allowed_tools")
  ) {
    throw invalid(
      "tools",
      `the chat template of ${id} ignores tools, so the model would never see them`,
      "Force a call with tool_choice, or use a model that was trained for tools.",
    );
  }
}

/** What keeps a request from being passed on, and how to have it passed on. */
export interface Obstacle {
  cause: string;
  fix: string;
}

/** Undefined if the engine can answer the request by itself. */
export function obstacleOf(
  route: Route,
  api: Api,
  body: Json,
): Obstacle | undefined {
  const { id, endpoint, reasoning_parser, generation_params: params } = route;
  const picks = api === "chat" && isPicked(route, body);
  if (Number(body["best_of"] ?? 1) > Number(body["n"] ?? 1) && !picks) {
    throw invalid("best_of", "no reward model picks among these candidates");
  }
  if (endpoint.engine !== "vllm") {
    return {
      cause: `${id} runs on transformers`,
      fix: "Leave it out, or serve the model on vLLM.",
    };
  }
  if (api === "text") {
    return undefined;
  }
  if (!hasOwnTemplate(route)) {
    return {
      cause: `${id} has a formatter of five templates`,
      fix: USE_OWN_TEMPLATE,
    };
  }
  if (isPicked(route, body)) {
    return {
      cause: `a reward model picks the replies of ${id}`,
      fix: "Leave it out, or send best_of: 1.",
    };
  }
  const thinks = willThink(route, body);
  if (thinks && reasoning_parser === undefined) {
    const cause = `the service of ${id} has no reasoning parser`;
    const fix = `Turn thinking off, run paddock sync --redeploy ${id}, or set serving.reasoning_parser in its file.`;
    if (route.template === undefined && !route.thinking) {
      throw invalid("reasoning_effort", cause, fix);
    }
    return { cause, fix };
  }
  if (asksForTools(body)) {
    checkTools(route, body);
  }
  const stopsAnswer =
    params.stopping_words.length > 0 && api === "chat" && isProse(body);
  return thinks && stopsAnswer
    ? {
        cause: `${id} thinks, and has stopping_words for its answer`,
        fix: "Leave it out, or remove them from the model's file.",
      }
    : undefined;
}
