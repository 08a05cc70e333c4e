import { compact, zip } from "es-toolkit";
import * as z from "zod";
import { assetPath } from "#base/assets.ts";
import { asChatRow } from "#base/documents/chat-rows.ts";
import { type OpenFile, readRows } from "#base/documents/data-file.ts";
import { filesIn } from "#base/io/disk-files.ts";
import { type Conversation, conversationSchema } from "./conversation.ts";

const EXAMPLE =
  '{"bot_name": "Keeper", "memory": "A lighthouse keeper.", "messages": [{"role": "user", "text": "Hello"}]}';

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
    schema: z.preprocess(asChatRow, schema),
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
