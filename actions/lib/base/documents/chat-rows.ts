// Turns the rows that trainers read into OpenAI's form, which has `messages`.

import { mapKeys, omit } from "es-toolkit";
import * as z from "zod";
import { type Json, fieldOf, listIn, parseJson } from "./parse-json.ts";
import { isMapping } from "./parse-yaml.ts";

const SHAREGPT_ROLES = new Map([
  ["human", "user"],
  ["gpt", "assistant"],
  ["observation", "tool"],
]);

/** Data sets often keep a list or an object as JSON in a text, and a CSV always does. */
export function unwrapped(value: unknown): unknown {
  return typeof value === "string" && /^\s*[[{]/.test(value)
    ? (parseJson(value, z.unknown()) ?? value)
    : value;
}

function shareGptTurn(turn: unknown): unknown {
  const [from, content] = [fieldOf(turn, "from"), fieldOf(turn, "value")];
  if (from === "function_call") {
    const calls = [unwrapped(content)].flat();
    const tool_calls = calls.map((call) => ({ function: call }));
    return { role: "assistant", tool_calls };
  }
  return typeof from === "string"
    ? { role: SHAREGPT_ROLES.get(from) ?? from, content }
    : turn;
}

/** A text becomes a message of this role. Anything else is taken to be messages already. */
export function asMessages(value: unknown, role: string): unknown[] {
  if (value === undefined || value === null) {
    return [];
  }
  return Array.isArray(value) ? value : [{ role, content: value }];
}

function textOf(value: unknown): string {
  return typeof value === "string"
    ? value
    : (JSON.stringify(value ?? undefined) ?? "");
}

/** `context` and `response` are Dolly's names, and `history` is LLaMA-Factory's list of earlier questions and answers. */
function instructedTurns(row: Json): unknown[] {
  const { instruction, prompt, context, input, history } = row;
  const asked = instruction ?? prompt;
  const question = [asked, context, input].map(textOf).filter(Boolean);
  const answer = row["output"] ?? row["completion"] ?? row["response"];
  return [
    ...listIn(unwrapped(history)).flatMap((pair) => [
      ...asMessages(listIn(pair)[0], "user"),
      ...asMessages(listIn(pair)[1], "assistant"),
    ]),
    ...asMessages(Array.isArray(asked) ? asked : question.join("\n\n"), "user"),
    ...asMessages(
      fieldOf(listIn(answer)[0], "role") ? answer : textOf(answer) || undefined,
      "assistant",
    ),
  ];
}

/** For a row of ShareGPT, of Alpaca, or with a prompt. Any other value is returned as it is. */
export function asChatRow(value: unknown): unknown {
  if (!isMapping(value) || value["messages"]) {
    return value;
  }
  const row: Json = mapKeys(value, (_, key) => key.toLowerCase());
  const { messages, conversations, instruction, prompt } = row;
  if (messages ?? !(conversations ?? instruction ?? prompt)) {
    return value;
  }
  const turns = conversations
    ? listIn(unwrapped(conversations)).map(shareGptTurn)
    : instructedTurns(row);
  const used = conversations ? [] : ["prompt", "context", "input", "output"];
  return {
    ...omit(row, used),
    messages: withSystem(turns, row["system"] ?? row["system_prompt"]),
  };
}

/** Puts a row's `system` column first, unless the turns have their own. */
export function withSystem<Turn>(
  turns: Turn[],
  system: unknown,
): (Turn | { role: string; content: string })[] {
  return system &&
    typeof system === "string" &&
    fieldOf(turns[0], "role") !== "system"
    ? [{ role: "system", content: system }, ...turns]
    : turns;
}
