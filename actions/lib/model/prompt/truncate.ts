import type { Conversation, Message } from "./conversation.ts";
import { largestFitting } from "./largest-fitting.ts";

interface Budget {
  tokens: number;
  byMessage: boolean;
  /** Counts the tokens of a conversation's whole prompt. */
  measure: (conversation: Conversation) => number;
}

/** An upper bound on the length of one token. The longest tokens are runs of whitespace. */
const MAX_TOKEN_CHARACTERS = 256;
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
 * Drops the oldest history until the prompt fits. Only the text within templates is ever cut,
 * so their special tokens stay whole. The result is over budget only if the templates are.
 */
export function truncate(given: Conversation, budget: Budget): Conversation {
  const conversation = clipped(given, budget.tokens * MAX_TOKEN_CHARACTERS);
  const { messages } = conversation;
  const limit = budget.tokens;
  const measure = (kept: Message[]): number =>
    budget.measure({ ...conversation, messages: kept });
  const newest = (count: number): Message[] =>
    messages.slice(messages.length - count);

  const whole = newest(
    largestFitting({
      maxSize: messages.length,
      limit,
      tokensAt: (count) => measure(newest(count)),
    }),
  );
  if (whole.length === 0 && (messages.length > 0 || measure([]) > limit)) {
    return shortenAll(conversation, messages.at(-1), budget);
  }
  const next = messages.at(-whole.length - 1);
  if (next === undefined || budget.byMessage) {
    return { ...conversation, messages: whole };
  }
  const text = longestFitting(next.text, "end", limit, (part) =>
    measure([{ ...next, text: part }, ...whole]),
  );
  return {
    ...conversation,
    messages: text === "" ? whole : [{ ...next, text }, ...whole],
  };
}
