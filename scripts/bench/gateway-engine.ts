// A stand-in engine, whose replies have the fields of vLLM 0.32's.

import type { ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { range } from "es-toolkit";
import { type Json, fieldOf } from "#base/documents/parse-json.ts";
import { type Server, listen } from "./stand-ins.ts";

/** The engine's name for its model. */
export const SERVED = "served";
/** The engine never answers the model of this name. */
export const HUNG = "hung";
export const CONTEXT_TOKENS = 131_072;
export const PROMPT_TOKENS = 250;
export const PIECES = range(100).map((index) => `${index ? " " : ""}w${index}`);
export const REPLY = PIECES.join("");
export const PIECE_MS = 10;
const CHARACTERS_PER_TOKEN = 4;

function nulls(names: string): Json {
  return Object.fromEntries(names.split(" ").map((name) => [name, null]));
}

function headOf(object: string): Json {
  const id = "chatcmpl-9f3c1b7e5a2d4c68";
  return { id, object, created: 1_800_000_000, model: SERVED };
}

const FINGERPRINT = { system_fingerprint: "vllm-0.32.0-5e1c9a7b" };
const TRANSFERS = nulls("kv_transfer_params ec_transfer_params metrics");
const TOKENS = { input_tokens: PROMPT_TOKENS, output_tokens: PIECES.length };
const USAGE = {
  prompt_tokens: PROMPT_TOKENS,
  total_tokens: PROMPT_TOKENS + PIECES.length,
  completion_tokens: PIECES.length,
};

function completionOf(object: string, choice: Json): Json {
  const unused = nulls("logprobs stop_reason token_ids routed_experts");
  const details = nulls("prompt_tokens_details completion_tokens_details");
  return {
    ...headOf(object),
    choices: [{ index: 0, ...choice, finish_reason: "stop", ...unused }],
    service_tier: null,
    ...FINGERPRINT,
    usage: { ...USAGE, ...details },
    ...TRANSFERS,
  };
}

const REPLIES: Record<string, Json> = {
  "/v1/chat/completions": {
    ...completionOf("chat.completion", {
      message: {
        role: "assistant",
        content: REPLY,
        ...nulls("refusal annotations audio function_call reasoning"),
      },
    }),
    ...nulls("prompt_logprobs prompt_token_ids prompt_text"),
  },
  "/v1/completions": completionOf("text_completion", {
    text: REPLY,
    ...nulls("prompt_logprobs prompt_token_ids"),
  }),
  "/v1/responses": {
    id: "resp_9f3c1b7e5a2d4c68",
    created_at: 1_800_000_000,
    ...nulls("incomplete_details instructions metadata"),
    model: SERVED,
    object: "response",
    output: [
      {
        id: "msg_9f3c1b7e5a2d4c68",
        content: [
          { annotations: [], text: REPLY, type: "output_text", logprobs: null },
        ],
        role: "assistant",
        status: "completed",
        type: "message",
      },
    ],
    parallel_tool_calls: true,
    temperature: 1,
    tool_choice: "none",
    tools: [],
    top_p: 1,
    background: false,
    max_output_tokens: CONTEXT_TOKENS - PROMPT_TOKENS,
    ...nulls("max_tool_calls previous_response_id prompt reasoning"),
    service_tier: "auto",
    status: "completed",
    truncation: "disabled",
    usage: {
      ...TOKENS,
      input_tokens_details: { cached_tokens: 0 },
      output_tokens_details: { reasoning_tokens: 0 },
      total_tokens: USAGE.total_tokens,
    },
    presence_penalty: 0,
    frequency_penalty: 0,
    ...nulls("text top_logprobs user input_messages output_messages"),
    ...TRANSFERS,
  },
  "/v1/messages": {
    id: "chatcmpl-9f3c1b7e5a2d4c68",
    type: "message",
    role: "assistant",
    content: [{ type: "text", text: REPLY }],
    model: SERVED,
    stop_reason: "end_turn",
    usage: TOKENS,
  },
  "/v1/messages/count_tokens": { input_tokens: PROMPT_TOKENS },
};

function eventOf(choices: Json[], rest: Json = {}): string {
  const chunk = { ...headOf("chat.completion.chunk"), choices, ...rest };
  return `data: ${JSON.stringify(chunk)}\n\n`;
}

const CHOICE = { index: 0, logprobs: null, finish_reason: null };
const OPENING = eventOf(
  [{ ...CHOICE, delta: { role: "assistant", content: "" } }],
  nulls("prompt_token_ids prompt_text"),
);
const EVENTS = PIECES.map((content, index) => {
  const choice = { ...CHOICE, delta: { content }, token_ids: null };
  const end = { finish_reason: "stop", stop_reason: null };
  return index < PIECES.length - 1
    ? eventOf([choice])
    : eventOf([{ ...choice, ...end }], FINGERPRINT);
});

async function stream(body: unknown, response: ServerResponse): Promise<void> {
  response
    .writeHead(200, { "content-type": "text/event-stream; charset=utf-8" })
    .write(OPENING);
  for (const event of EVENTS) {
    response.write(event);
    await sleep(PIECE_MS);
  }
  if (fieldOf(fieldOf(body, "stream_options"), "include_usage")) {
    response.write(eventOf([], { usage: USAGE, ...FINGERPRINT }));
  }
  response.end("data: [DONE]\n\n");
}

function tokenized(body: unknown): Json {
  const { length } = JSON.stringify(fieldOf(body, "messages"));
  const count = Math.ceil(length / CHARACTERS_PER_TOKEN);
  const tokens = range(count).map((index) => (index * 7919) % 49_152);
  return { count, max_model_len: CONTEXT_TOKENS, tokens, token_strs: null };
}

/** It takes a prompt of any length. It streams only chats, and answers everything else at once. */
export function startEngine(): Promise<Server> {
  return listen((request, response) => {
    const { method, url = "" } = request;
    const answer = async (body: unknown): Promise<void> => {
      // vllm-router asks for each chat's tokens first.
      if (url.endsWith("/render")) {
        response
          .setHeader("content-type", "application/json")
          .end(JSON.stringify({ token_ids: tokenized(body)["tokens"] }));
      } else if (fieldOf(body, "stream")) {
        await stream(body, response);
      } else if (fieldOf(body, "model") !== HUNG) {
        const reply = url === "/tokenize" ? tokenized(body) : REPLIES[url];
        response
          .setHeader("content-type", "application/json")
          .end(JSON.stringify(reply));
      }
    };
    if (method === "POST") {
      json(request).then(answer, () => undefined);
    } else {
      response.writeHead(url === "/health" ? 200 : 404).end();
    }
  });
}
