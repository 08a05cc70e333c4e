// The requests that the gateway's benchmark sends, and what each must be answered with.

import { range } from "es-toolkit";
import * as z from "zod";
import { type Json, fieldOf, parseJson } from "#base/documents/parse-json.ts";
import { seededRandom } from "#base/statistics.ts";
import type { Turn } from "#model/prompt/conversation.ts";
import { readBundledConversations } from "#model/prompt/read-conversations.ts";
import { PIECES, PROMPT_TOKENS, REPLY } from "./gateway-engine.ts";
import { CHAT, type Reply } from "./gateway-rig.ts";

const LEAST_MESSAGES = 5;
const LONGEST_MESSAGE = 2000;
/** The JSON around a message's text. */
const MESSAGE_BYTES = 35;

export interface Call {
  name: string;
  path: string;
  body: (messages: Turn[]) => Json;
  /** `model` is the name that the reply must bear. */
  isRight: (text: string, model: string) => boolean;
  /** Whether a long prompt must be truncated. */
  cuts?: boolean;
}

/** Conversations of about `bytes` each. Their words are drawn from the shipped ones, so no message repeats. */
export async function conversationsOf(
  bytes: number,
  count: number,
): Promise<Turn[][]> {
  const shipped = await readBundledConversations("conversations.jsonl");
  const words = shipped.flatMap(({ messages }) =>
    messages.flatMap(({ text }) => text.split(" ")),
  );
  const random = seededRandom(bytes);
  const length = Math.max(LEAST_MESSAGES, bytes / LONGEST_MESSAGE);
  const turnAt = (index: number): Turn => {
    let content = "";
    while (content.length < bytes / length - MESSAGE_BYTES) {
      content += `${words[Math.floor(random() * words.length)]} `;
    }
    return { role: (length - index) % 2 ? "user" : "assistant", content };
  };
  return range(count).map(() => range(length).map(turnAt));
}

export function check(call: Call, reply: Reply, model: string): void {
  if (reply.status !== 200 || !call.isRight(reply.text, model)) {
    throw new Error(`${call.name} was answered ${reply.status}: ${reply.text}`);
  }
}

function at(json: unknown, path: string): unknown {
  return path.split(".").reduce(fieldOf, json);
}

function hasReplyAt(path: string): Call["isRight"] {
  return (text, model) => {
    const json: unknown = JSON.parse(text);
    return at(json, path) === REPLY && at(json, "model") === model;
  };
}

function chatWith(model: string, name: string): Call {
  return {
    name,
    path: CHAT,
    body: (messages) => ({ model, messages }),
    isRight: hasReplyAt("choices.0.message.content"),
  };
}

export const WHOLE_CHAT = chatWith("own", "A whole chat");

export const STREAM: Call = {
  name: `A stream of ${PIECES.length} pieces`,
  path: CHAT,
  body: (messages) => ({ model: "own", messages, stream: true }),
  isRight(text, model) {
    const chunks = (text.match(/(?<=^data: )\{.*/gm) ?? []).map((data) =>
      parseJson(data, z.unknown()),
    );
    const pieces = chunks.map((one) => at(one, "choices.0.delta.content"));
    return (
      pieces.join("") === REPLY &&
      chunks.every((one) => at(one, "model") === model) &&
      text.endsWith("data: [DONE]\n\n")
    );
  },
};

export const BATTLE: Call = {
  name: "/battles",
  path: "/battles",
  body: (messages) => ({ messages }),
  isRight: (text) =>
    ["reply_a", "reply_b"].every((key) => at(JSON.parse(text), key) === REPLY),
};

function textOf(messages: Turn[]): string {
  return messages.map(({ content }) => content).join("\n");
}

function imageChat(messages: Turn[]): Json {
  const text = textOf(messages);
  const data = Buffer.from(text).toString("base64").slice(0, text.length);
  const image_url = { url: `data:image/png;base64,${data}` };
  const content = [{ type: "image_url", image_url }];
  return { model: "own", messages: [{ role: "user", content }] };
}

function route(path: string, body: Call["body"], replyPath: string): Call {
  return { name: path, path, body, isRight: hasReplyAt(replyPath) };
}

export const ROUTES: Call[] = [
  chatWith("own", CHAT),
  { ...chatWith("own", "The same, with one image"), body: imageChat },
  { ...chatWith("limited", "The same, with max_input_tokens"), cuts: true },
  { ...chatWith("templates", "The same, with five templates"), cuts: true },
  route(
    "/v1/completions",
    (messages) => ({ model: "own", prompt: textOf(messages) }),
    "choices.0.text",
  ),
  route(
    "/v1/responses",
    (input) => ({ model: "own", input }),
    "output.0.content.0.text",
  ),
  route(
    "/v1/messages",
    (messages) => ({ model: "own", max_tokens: 1024, messages }),
    "content.0.text",
  ),
  {
    ...chatWith("own", "/v1/messages/count_tokens"),
    path: "/v1/messages/count_tokens",
    isRight: (text) => at(JSON.parse(text), "input_tokens") === PROMPT_TOKENS,
  },
  {
    ...route("/models/own/chat", (messages) => ({ messages }), "reply"),
    name: "/models/{id}/chat",
  },
];
