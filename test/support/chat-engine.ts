// Plays vLLM's chat and its count of tokens, and keeps the requests.

import type { IncomingMessage, ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { range, sumBy } from "es-toolkit";
import { sendJson } from "./http.ts";

export const CHAT_TEMPLATE =
  "{% for m in messages %}[{{ m.role }}] {{ m.content }}</s>{% endfor %}";

export interface Chat {
  [field: string]: unknown;
  messages: { role: string; content: string }[];
}

export interface ChatBehaviour {
  /** The assistant's message. */
  reply?: (chat: Chat) => object;
  /** Whether the template raises an exception. */
  refuses?: (chat: Chat) => boolean;
  finish_reason?: string;
  reasoning_tokens?: number;
  context?: number;
}

/** A token for each character of the messages. */
export function tokensOf({ messages }: Chat) {
  return sumBy(messages, ({ content }) => content.length);
}

export function chatEngine({
  reply = () => ({ content: "Well met." }),
  refuses = () => false,
  finish_reason = "stop",
  reasoning_tokens = 0,
  context = 32_768,
}: ChatBehaviour = {}) {
  const chats: Chat[] = [];
  async function handle(request: IncomingMessage, response: ServerResponse) {
    if (request.url === "/v1/models") {
      return sendJson(response, {
        data: [{ id: "served", max_model_len: context }],
      });
    }
    if (request.url !== "/tokenize" && request.url !== "/v1/chat/completions") {
      return sendJson(response, { detail: "Not Found" }, 404);
    }
    const chat: Chat = JSON.parse(await text(request));
    if (refuses(chat)) {
      return sendJson(
        response,
        { error: { message: "The template refuses", code: 400 } },
        400,
      );
    }
    if (request.url === "/tokenize") {
      return sendJson(response, { count: tokensOf(chat) });
    }
    chats.push(chat);
    const choices = range(Number(chat["n"] ?? 1)).map((index) => ({
      index,
      [chat["stream"] ? "delta" : "message"]: reply(chat),
      finish_reason,
    }));
    const usage = {
      prompt_tokens: tokensOf(chat),
      completion_tokens: choices.length * (reasoning_tokens + 5),
      completion_tokens_details: {
        reasoning_tokens: choices.length * reasoning_tokens,
      },
    };
    return chat["stream"]
      ? response
          .writeHead(200, { "content-type": "text/event-stream" })
          .end(`data: ${JSON.stringify({ choices, usage })}\n\n`)
      : sendJson(response, { choices, usage });
  }
  return { chats, handle };
}
