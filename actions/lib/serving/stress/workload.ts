import { sumBy, uniqBy } from "es-toolkit";
import type { OpenFile } from "#base/documents/data-file.ts";
import { shuffled } from "#base/statistics.ts";
import type { Conversation, Message } from "#model/prompt/conversation.ts";
import {
  readConversations,
  readBundledConversations,
} from "#model/prompt/read-conversations.ts";
import { lengthOf as promptLengthOf } from "#model/prompt/truncate.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";

/** Limited because every prompt is built in advance. Building one mid-run would stall the generator. */
const MOST_CONVERSATIONS = 128;
/** An overestimate for English, so that a lengthened prompt is always truncated to max_input_tokens. */
const CHARACTERS_PER_TOKEN = 6;
/** Without max_input_tokens, the long prompts have about 1,000 tokens. */
const USUAL_CHARACTERS = 4096;

function lengthOf(messages: readonly Message[]): number {
  return sumBy(messages, ({ text }) => text.length);
}

function isEnglish({ messages }: Conversation): boolean {
  return messages.some(({ text }) => /\b(the|you)\b/.test(text));
}

/** Prepends turns from other conversations. Repeating the same conversation would make the model loop. */
function lengthen(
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
    // Keep the roles alternating, as chat templates require.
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

/** Samples the submission's conversations, or else takes the shipped ones and lengthens every second one. */
export async function readWorkload(
  {
    stress,
    generation_params,
  }: Pick<ModelSubmission, "stress" | "generation_params">,
  openFile: OpenFile,
  contextTokens = Infinity,
): Promise<Conversation[]> {
  if (stress.conversations !== undefined) {
    const own = await readConversations(
      openFile,
      stress.conversations,
      "stress.conversations",
    );
    // Shuffled, because the file may be sorted by length or by bot.
    return shuffled(own, "workload").slice(0, MOST_CONVERSATIONS);
  }
  const shipped = (await readBundledConversations("conversations.jsonl")).slice(
    0,
    MOST_CONVERSATIONS,
  );
  const donors = uniqBy(shipped.filter(isEnglish), ({ bot_name }) => bot_name);
  const { max_input_tokens: limit } = generation_params;
  // Nothing would cut a conversation that a small context cannot hold, so those that may be too long are left out.
  const room = limit ? Infinity : contextTokens;
  const characters = limit ? limit * CHARACTERS_PER_TOKEN : USUAL_CHARACTERS;
  const all = shipped.map((conversation, index) =>
    index % 2 === 0 && isEnglish(conversation)
      ? lengthen(conversation, donors, characters)
      : conversation,
  );
  const fitting = all.filter((one) => promptLengthOf(one) <= room);
  return fitting.length > 0 ? fitting : all;
}
