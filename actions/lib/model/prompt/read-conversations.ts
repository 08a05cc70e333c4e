import { compact, zip } from "es-toolkit";
import * as z from "zod";
import { assetPath } from "#base/assets.ts";
import { asChatRow, withSystem } from "#base/documents/chat-rows.ts";
import { type OpenFile, readRows } from "#base/documents/data-file.ts";
import { fieldOf } from "#base/documents/parse-json.ts";
import { isMapping } from "#base/documents/parse-yaml.ts";
import { filesIn } from "#base/io/disk-files.ts";
import { type Conversation, conversationSchema } from "./conversation.ts";

const EXAMPLE =
  '{"bot_name": "Keeper", "memory": "A lighthouse keeper.", "messages": [{"role": "user", "text": "Hello"}]}';

/** In a data set, `system` is the first turn, and `prompt` may repeat the question. Here a prompt is a scene. */
function withColumns(row: unknown): unknown {
  if (!isMapping(row) || !Array.isArray(row["messages"])) {
    return row;
  }
  const { prompt, system, system_prompt, ...rest } = row;
  const turns: unknown[] = row["messages"];
  const isRepeated = turns.some((turn) => fieldOf(turn, "content") === prompt);
  return {
    ...rest,
    ...(!isRepeated && prompt !== undefined && { prompt }),
    messages: withSystem(turns, system ?? system_prompt),
  };
}

/** Reads the conversations file that `field` names. Each is cut after its last user message, for the model to reply to. */
export async function readConversations(
  openFile: OpenFile,
  path: string,
  field: string,
): Promise<Conversation[]> {
  const schema = conversationSchema.refine(
    ({ messages }) => messages.some(({ role }) => role === "user"),
    "it has no message from the user",
  );
  const all = await readRows(openFile, {
    path,
    field,
    schema: z.preprocess((row) => withColumns(asChatRow(row)), schema),
    example: EXAMPLE,
  });
  return all.map(({ value: conversation }) => {
    const { messages } = conversation;
    const last = messages.findLastIndex(({ role }) => role === "user");
    return { ...conversation, messages: messages.slice(0, last + 1) };
  });
}

/** The conversation as it stood after each of the user's messages, longest first. */
function prefixesOf(conversation: Conversation): Conversation[] {
  const { messages } = conversation;
  return messages
    .flatMap(({ role }, index) =>
      role === "user"
        ? { ...conversation, messages: messages.slice(0, index + 1) }
        : [],
    )
    .toReversed();
}

/** Reads a bundled, model-written set in a fixed order: all conversations in full, then all one turn shorter, and so on. */
export async function readBundledConversations(
  name: string,
): Promise<Conversation[]> {
  const all = await readConversations(filesIn("."), assetPath(name), "");
  return compact(zip(...all.map(prefixesOf)).flat());
}
