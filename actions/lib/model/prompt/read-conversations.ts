import { compact, zip } from "es-toolkit";
import { assetPath } from "#base/assets.ts";
import { type OpenFile, readJsonLines } from "#base/documents/json-lines.ts";
import { filesIn } from "#base/io/disk-files.ts";
import { type Conversation, conversationSchema } from "./conversation.ts";

const EXAMPLE =
  '{"bot_name": "Keeper", "memory": "A lighthouse keeper.", "messages": [{"role": "user", "text": "Hello"}]}';

/** A user's own set, which `field` names. A reply is drawn to each one's last message from the user. */
export async function readConversations(
  openFile: OpenFile,
  path: string,
  field: string,
): Promise<Conversation[]> {
  const schema = conversationSchema.refine(
    ({ messages }) => messages.some(({ role }) => role === "user"),
    "it has no message from the user",
  );
  const all = await readJsonLines(openFile, {
    path,
    field,
    schema,
    example: EXAMPLE,
  });
  return all.map((conversation) => {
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

/** A shipped, model-written set, always in one order: each at its full length, then each a turn earlier, and so on. */
export async function readShipped(name: string): Promise<Conversation[]> {
  const all = await readConversations(filesIn("."), assetPath(name), "");
  return compact(zip(...all.map(prefixesOf)).flat());
}
