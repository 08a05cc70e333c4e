import { memoize, sumBy } from "es-toolkit";
import type { Conversation, Message } from "./conversation.ts";
import { largestFitting } from "./largest-fitting.ts";

interface Budget {
  tokens: number;
  byMessage: boolean;
  /** Counts the tokens of a conversation's whole prompt. It remembers each object's count. */
  measure: (conversation: Conversation) => number;
}

/** An upper bound on the length of one token. The longest tokens are runs of whitespace. */
const MAX_TOKEN_CHARACTERS = 256;
/** With fewer characters for each token of the budget, a conversation probably fits whole. */
const SHORT_CHARACTERS = 3;
/** The share of the budget that the newest message keeps if the persona is too long. */
const NEWEST_MESSAGE_SHARE = 0.25;

/** The longest start or end of a text that fits, cut between code points. */
function longestFitting(
  text: string,
  keep: "start" | "end",
  limit: number,
  measure: (part: string) => number,
): string {
  const characters = Array.from(text);
  const partOf = (size: number): string =>
    (keep === "start"
      ? characters.slice(0, size)
      : characters.slice(characters.length - size)
    ).join("");
  return partOf(
    largestFitting({
      maxSize: characters.length,
      limit,
      tokensAt: (size) => measure(partOf(size)),
    }),
  );
}

/** Shortens the newest message, the persona and the scene, for when they do not fit together. */
function shortenAll(
  conversation: Conversation,
  newest: Message | undefined,
  budget: Budget,
): Conversation {
  const { tokens, measure } = budget;
  const withText = (base: Conversation, text: string): Conversation => ({
    ...base,
    messages: newest ? [{ ...newest, text }] : [],
  });
  const text = newest?.text ?? "";
  const bare = { ...conversation, memory: "", prompt: "" };
  const overhead = measure(withText(bare, ""));
  const room = Math.max(
    tokens - measure(withText(conversation, "")),
    (tokens - overhead) * NEWEST_MESSAGE_SHARE,
  );
  const end =
    longestFitting(text, "end", overhead + room, (part) =>
      measure(withText(bare, part)),
    ) ||
    (Array.from(text).at(-1) ?? "");

  const base = withText(bare, end);
  const memory = longestFitting(conversation.memory, "start", tokens, (part) =>
    measure({ ...base, memory: part }),
  );
  const prompt = longestFitting(conversation.prompt, "start", tokens, (part) =>
    measure({ ...base, memory, prompt: part }),
  );
  return { ...base, memory, prompt };
}

/** Cuts off text that could never fit, to avoid tokenizing it. */
function clipped(conversation: Conversation, length: number): Conversation {
  const { memory, prompt, messages } = conversation;
  return {
    ...conversation,
    memory: memory.slice(0, length),
    prompt: prompt.slice(0, length),
    messages: messages.map((message) => ({
      ...message,
      text: message.text.slice(-length),
    })),
  };
}

/**
 * Puts as much of the end of the `full` conversation's first message before `kept` as fits.
 * What a part of that message costs rarely depends on the later ones, so the search leaves them out,
 * which saves rendering them for each length. Its result is then checked with them.
 */
function withPartOfFirst(
  full: Conversation,
  kept: Conversation,
  { tokens, measure }: Budget,
): Conversation {
  const [first] = full.messages;
  if (first === undefined) {
    return kept;
  }
  const before = (later: Message[], text: string): Conversation => ({
    ...kept,
    messages: [{ ...first, text }, ...later],
  });
  const search = (tokensOf: (part: string) => number): Conversation => {
    const text = longestFitting(first.text, "end", tokens, tokensOf);
    return text === "" ? kept : before(kept.messages, text);
  };
  const alone = memoize((part: string) => measure(before([], part)));
  const laterTokens = measure(full) - alone(first.text);
  const found = search((part) => alone(part) + laterTokens);
  return found !== kept &&
    measure(found) === alone(found.messages[0]?.text ?? "") + laterTokens
    ? found
    : search((part) => measure(before(kept.messages, part)));
}

/**
 * Drops the oldest history until the prompt fits. Only the text within templates is ever cut,
 * so their special tokens stay whole. The result is over budget only if the templates are.
 */
export function truncate(given: Conversation, budget: Budget): Conversation {
  const { tokens: limit, measure } = budget;
  const conversation = clipped(given, limit * MAX_TOKEN_CHARACTERS);
  const { messages } = conversation;
  const length = sumBy(messages, ({ text }) => text.length + 1);
  if (length < limit * SHORT_CHARACTERS && measure(conversation) <= limit) {
    return conversation;
  }
  const newest = memoize((count: number): Conversation => ({
    ...conversation,
    messages: messages.slice(messages.length - count),
  }));
  const count = largestFitting({
    maxSize: messages.length,
    limit,
    tokensAt: (size) => measure(newest(size)),
  });
  if (count === 0) {
    return shortenAll(conversation, messages.at(-1), budget);
  }
  return count === messages.length || budget.byMessage
    ? newest(count)
    : withPartOfFirst(newest(count + 1), newest(count), budget);
}
