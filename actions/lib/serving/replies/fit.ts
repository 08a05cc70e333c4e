// Truncates a request for the model's own template. Whoever renders that template counts the tokens.

import { type Json, fieldOf, listIn } from "#base/documents/parse-json.ts";
import {
  type Conversation,
  type Message,
  UNNAMED,
} from "#model/prompt/conversation.ts";
import { truncate } from "#model/prompt/truncate.ts";
import { tooLong } from "./refusal.ts";
import type { Api } from "./request.ts";

/** A user's message with all that answers it, so that no tool's result is parted from its call. */
interface Exchange extends Message {
  items?: unknown[];
}

function textOf(content: unknown): string {
  if (typeof content === "string") {
    return content;
  }
  const textOfPart = (part: unknown): string => {
    const text = fieldOf(part, "text");
    const isMedia = /image|audio|video/.test(String(fieldOf(part, "type")));
    return typeof text === "string"
      ? text
      : isMedia
        ? ""
        : JSON.stringify(part);
  };
  return listIn(content).map(textOfPart).join("\n");
}

function contentOf(item: unknown): string {
  return textOf(fieldOf(item, "role") ? fieldOf(item, "content") : [item]);
}

function isSystem(item: unknown): boolean {
  return ["system", "developer"].includes(String(fieldOf(item, "role")));
}

function opensExchange(item: unknown): boolean {
  const parts = listIn(fieldOf(item, "content"));
  return (
    fieldOf(item, "role") === "user" &&
    !parts.some((part) => fieldOf(part, "type") === "tool_result")
  );
}

/** vLLM counts only chats. In the other forms, tools' calls and results are counted as their JSON. */
function asChat(body: Json, system: unknown, items: unknown[]): Json {
  const messages: Json[] = system
    ? [{ role: "system", content: textOf(system) }]
    : [];
  for (const item of items) {
    const other = fieldOf(item, "output") === undefined ? "assistant" : "user";
    const role = isSystem(item) ? "system" : (fieldOf(item, "role") ?? other);
    messages.push({ role, content: contentOf(item) });
  }
  const tools = listIn(body["tools"]).map((tool) => ({
    type: "function",
    function: {
      name: fieldOf(tool, "name"),
      description: fieldOf(tool, "description"),
      parameters: fieldOf(tool, "parameters") ?? fieldOf(tool, "input_schema"),
    },
  }));
  return { ...body, messages, tools: tools.length > 0 ? tools : undefined };
}

/** Drops the oldest exchanges, and keeps the system turn. `cut` is the number of tokens that went. */
export async function fit(
  api: Exclude<Api, "text">,
  body: Json,
  budget: { limit: number; byMessage: boolean },
  count: (chat: Json) => Promise<number>,
): Promise<{ body: Json; cut: number }> {
  const [listField, systemField] =
    api === "responses" ? ["input", "instructions"] : ["messages", "system"];
  const given = body[listField];
  const all =
    typeof given === "string"
      ? [{ role: "user", content: given }]
      : listIn(given);
  const opening: unknown[] = [];
  const messages: Exchange[] = [];
  for (const item of all) {
    const last = messages.at(-1);
    if (!last && isSystem(item)) {
      opening.push(item);
    } else if (!last || opensExchange(item)) {
      messages.push({ role: "user", text: contentOf(item), items: [item] });
    } else {
      last.items?.push(item);
    }
  }
  const memory = opening.map(contentOf).join("\n");
  const prompt = textOf(body[systemField]);

  const build = async (
    kept: Conversation,
  ): Promise<{ body: Json; tokens: number }> => {
    const items = [
      ...(kept.memory === memory
        ? opening
        : [{ role: "system", content: kept.memory }]),
      ...kept.messages.flatMap(
        ({ text, items: [first, ...rest] = [] }: Exchange) => [
          // A history may begin with a call, which stays whole or goes with its result.
          text === contentOf(first) || (rest[0] && !opensExchange(first))
            ? first
            : { role: fieldOf(first, "role") ?? "user", content: text },
          ...rest,
        ],
      ),
    ];
    const system = kept.prompt === prompt ? body[systemField] : kept.prompt;
    const built = { ...body, [listField]: items, [systemField]: system };
    const chat = api === "chat" ? built : asChat(body, system, items);
    return { body: built, tokens: await count(chat) };
  };
  const conversation = { ...UNNAMED, memory, prompt, messages };
  const { built, cut } = await truncate(conversation, { ...budget, build });
  if (built.tokens > budget.limit) {
    throw tooLong(
      `The tools and the last exchange need ${built.tokens} tokens, and the model takes ${budget.limit}.`,
      listField,
    );
  }
  return { body: cut > 0 ? built.body : body, cut };
}
