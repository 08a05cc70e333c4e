import { memoize, sumBy, takeRightWhile } from "es-toolkit";
import type { Conversation, Message } from "./conversation.ts";
import { largestFitting } from "./largest-fitting.ts";

interface Budget {
  tokens: number;
  byMessage: boolean;
  /** Counts the tokens of a conversation's whole prompt. */
  measure: (conversation: Conversation) => Promise<number>;
}

/** An upper bound on the length of one token. The longest tokens are runs of whitespace. */
const MAX_TOKEN_CHARACTERS = 256;
/** Counting takes over a millisecond for each KB, so what is cut from a longer conversation is estimated from its end. */
const MEASURED_CHARACTERS = 16_384;
/** The share of the budget that the newest message keeps if the persona is too long. */
const NEWEST_MESSAGE_SHARE = 0.25;

/** The longest start or end of a text that fits, cut between code points. */
async function longestFitting(
  text: string,
  keep: "start" | "end",
  limit: number,
  measure: (part: string) => Promise<number>,
): Promise<string> {
  const characters = Array.from(text);
  const partOf = (size: number): string =>
    (keep === "start"
      ? characters.slice(0, size)
      : characters.slice(characters.length - size)
    ).join("");
  return partOf(
    await largestFitting({
      maxSize: characters.length,
      limit,
      tokensAt: (size) => measure(partOf(size)),
    }),
  );
}

/** Shortens the newest message, the persona and the scene, for when they do not fit together. */
async function shortenAll(
  conversation: Conversation,
  newest: Message | undefined,
  budget: Budget,
): Promise<Conversation> {
  const { tokens, measure } = budget;
  const withText = (base: Conversation, text: string): Conversation => ({
    ...base,
    messages: newest ? [{ ...newest, text }] : [],
  });
  const text = newest?.text ?? "";
  const bare = { ...conversation, memory: "", prompt: "" };
  const overhead = await measure(withText(bare, ""));
  const room = Math.max(
    tokens - (await measure(withText(conversation, ""))),
    (tokens - overhead) * NEWEST_MESSAGE_SHARE,
  );
  const end =
    (await longestFitting(text, "end", overhead + room, (part) =>
      measure(withText(bare, part)),
    )) ||
    (Array.from(text).at(-1) ?? "");

  const base = withText(bare, end);
  const memory = await longestFitting(
    conversation.memory,
    "start",
    tokens,
    (part) => measure({ ...base, memory: part }),
  );
  const prompt = await longestFitting(
    conversation.prompt,
    "start",
    tokens,
    (part) => measure({ ...base, memory, prompt: part }),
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
async function withPartOfFirst(
  full: Conversation,
  kept: Conversation,
  { tokens, measure }: Budget,
): Promise<Conversation> {
  const [first] = full.messages;
  if (first === undefined) {
    return kept;
  }
  const before = (later: Message[], text: string): Conversation => ({
    ...kept,
    messages: [{ ...first, text }, ...later],
  });
  const search = async (
    tokensOf: (part: string) => Promise<number>,
  ): Promise<Conversation> => {
    const text = await longestFitting(first.text, "end", tokens, tokensOf);
    return text === "" ? kept : before(kept.messages, text);
  };
  const alone = memoize((part: string) => measure(before([], part)));
  const laterTokens = (await measure(full)) - (await alone(first.text));
  const found = await search(async (part) => (await alone(part)) + laterTokens);
  return found !== kept &&
    (await measure(found)) ===
      (await alone(found.messages[0]?.text ?? "")) + laterTokens
    ? found
    : search((part) => measure(before(kept.messages, part)));
}

async function shorten(
  conversation: Conversation,
  budget: Budget,
): Promise<Conversation> {
  const { tokens: limit, measure } = budget;
  const { messages } = conversation;
  const newest = memoize((count: number): Conversation => ({
    ...conversation,
    messages: messages.slice(messages.length - count),
  }));
  const count = await largestFitting({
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

/** A formatter may repeat the names with each message. */
export function lengthOf(conversation: Conversation): number {
  const { bot_name, user_name, memory, prompt, messages } = conversation;
  const name = Math.max(bot_name.length, user_name.length);
  const history = sumBy(messages, ({ text }) => text.length + name + 1);
  return memory.length + prompt.length + history;
}

function endOf(conversation: Conversation, length: number): Conversation {
  if (lengthOf(conversation) <= length) {
    return conversation;
  }
  const end = clipped(conversation, length);
  let room = length;
  const messages = takeRightWhile(end.messages, (message) => {
    const hasRoom = room > 0;
    room -= lengthOf({ ...end, memory: "", prompt: "", messages: [message] });
    return hasRoom;
  });
  return { ...end, messages };
}

/**
 * Drops the oldest history until what `build` makes of it fits. Only the text within templates is
 * ever cut, so their special tokens stay whole. The result is over the limit only if the templates are.
 */
export async function truncate<Built extends { tokens: number }>(
  given: Conversation,
  options: {
    limit: number;
    byMessage: boolean;
    /** Unless `isExact`, a count that is over the limit may be an estimate. */
    build: (
      conversation: Conversation,
      isExact?: boolean,
    ) => Built | Promise<Built>;
  },
): Promise<{ built: Built; cut: number }> {
  const { limit, byMessage } = options;
  const build = memoize(async (one: Conversation) => options.build(one));
  const sample = endOf(given, Math.max(MEASURED_CHARACTERS, 6 * limit));
  const whole = await options.build(sample, true);
  if (sample === given && whole.tokens <= limit) {
    return { built: whole, cut: 0 };
  }
  const kept = await shorten(clipped(given, limit * MAX_TOKEN_CHARACTERS), {
    tokens: limit,
    byMessage,
    measure: async (one) => (await build(one)).tokens,
  });
  const built = await build(kept);
  const all = (whole.tokens * lengthOf(given)) / lengthOf(sample);
  const isCut = lengthOf(kept) < lengthOf(given);
  return {
    built,
    cut: isCut ? Math.max(1, Math.round(all - built.tokens)) : 0,
  };
}
