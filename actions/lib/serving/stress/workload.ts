import { sumBy, uniqBy } from "es-toolkit";
import type { OpenFile } from "#base/documents/json-lines.ts";
import { shuffled } from "#base/statistics.ts";
import type { Conversation, Message } from "#model/prompt/conversation.ts";
import {
  readConversations,
  readShipped,
} from "#model/prompt/read-conversations.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";

/** Their prompts are built beforehand, since that would stall the generator. */
const MOST_CONVERSATIONS = 128;
/** More than any tokenizer takes for English, so that truncation has the last word. */
const CHARACTERS_PER_TOKEN = 6;

function lengthOf(messages: readonly Message[]): number {
  return sumBy(messages, ({ text }) => text.length);
}

function isEnglish({ messages }: Conversation): boolean {
  return messages.some(({ text }) => /\b(the|you)\b/.test(text));
}

/** Puts other conversations before one, since a repeat of its own would teach the model to loop. */
function lengthened(
  conversation: Conversation,
  donors: readonly Conversation[],
  characters: number,
): Conversation {
  const others = donors.filter(
    ({ bot_name }) => bot_name !== conversation.bot_name,
  );
  const firstRole = conversation.messages[0]?.role;
  const earlier: Message[][] = [];
  for (let length = lengthOf(conversation.messages); length < characters;) {
    const { messages = [] } = others[earlier.length % others.length] ?? {};
    // Roles go on alternating, as chat templates demand.
    const start = messages.findIndex(({ role }) => role === firstRole);
    const end = messages.findLastIndex(({ role }) => role !== firstRole);
    const turns = messages.slice(start, end + 1);
    earlier.push(turns);
    length += lengthOf(turns) || characters;
  }
  return {
    ...conversation,
    messages: [...earlier.flat(), ...conversation.messages],
  };
}

/** A sample of the submission's own conversations, or else the shipped ones, of which every second is made to fill the prompt. */
export async function readWorkload(
  {
    stress,
    generation_params,
  }: Pick<ModelSubmission, "stress" | "generation_params">,
  openFile: OpenFile,
): Promise<Conversation[]> {
  if (stress.conversations !== undefined) {
    const own = await readConversations(
      openFile,
      stress.conversations,
      "stress.conversations",
    );
    // A file may be sorted by length or by character.
    return shuffled(own, "workload").slice(0, MOST_CONVERSATIONS);
  }
  const shipped = (await readShipped("conversations.jsonl")).slice(
    0,
    MOST_CONVERSATIONS,
  );
  const donors = uniqBy(shipped.filter(isEnglish), ({ bot_name }) => bot_name);
  const characters = generation_params.max_input_tokens * CHARACTERS_PER_TOKEN;
  return shipped.map((conversation, index) =>
    index % 2 === 0 && isEnglish(conversation)
      ? lengthened(conversation, donors, characters)
      : conversation,
  );
}
