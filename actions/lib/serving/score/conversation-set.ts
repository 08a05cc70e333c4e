import { assetPath } from "#base/assets.ts";
import { digestOf } from "#base/digest.ts";
import type { OpenFile } from "#base/documents/data-file.ts";
import { filesIn } from "#base/io/disk-files.ts";
import { shuffled } from "#base/statistics.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { readConversations } from "#model/prompt/read-conversations.ts";
import type { Score } from "./result.ts";

const SHIPPED = "boundary-conversations.jsonl";
const DIGEST_LENGTH = 16;

export interface ConversationSet {
  identity: Score["set"];
  /** The conversation for the sample numbered `draw`, and its zero-based position in the file. */
  at: (draw: number) => { place: number; conversation: Conversation };
}

/**
 * Samples cycle through the set in one shuffled order, so stopping at any point gives an unbiased
 * sample. Every model gets the same order.
 */
export async function readConversationSet(
  openFile: OpenFile,
  path: string | undefined,
): Promise<ConversationSet> {
  const conversations =
    path === undefined
      ? await readConversations(filesIn("."), assetPath(SHIPPED), "")
      : await readConversations(openFile, path, "score.conversations");
  const digest = digestOf(conversations).slice(0, DIGEST_LENGTH);
  const order = shuffled([...conversations.keys()], digest);
  return {
    identity: {
      name: path ?? SHIPPED,
      origin: path === undefined ? "model-written" : "operator",
      conversations: conversations.length,
      digest,
    },
    at(draw) {
      const place = order[draw % order.length] ?? 0;
      const conversation = conversations[place];
      if (conversation === undefined) {
        throw new RangeError("A set has at least one conversation");
      }
      return { place, conversation };
    },
  };
}
