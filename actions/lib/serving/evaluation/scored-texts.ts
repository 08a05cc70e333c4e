// Turns texts and chats into token ids, and says which of the tokens count.

import { attempt, range, sumBy } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import { renderChat } from "#model/prompt/chat-template.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import type { Logprobs } from "./logprobs.ts";
import { type Text, shortDigestOf } from "./sets.ts";

const MOST_TOKENS = { text: 512, chat: 4096, all: 256 * 512 };
/** Tokenizing more than this for each token that is kept would be wasted. */
const CHARACTERS_PER_TOKEN = 16;
/** Unicode keeps these two for a program's own use. They mark a reply while the template renders it. */
const [OPEN, CLOSE] = ["\uFDD0", "\uFDD1"];
const MARKS = /[\uFDD0\uFDD1]/g;

type Chat = Exclude<Text, string>;

export interface ScoredText {
  ids: number[];
  /** The places in `ids` of the tokens that count. The first token is never predicted. */
  places: number[];
}

/** Under the model's own template, or as lines of `role: content` if there is none that Paddock can render. A reply begins after its thinking, which templates may drop. */
function markedText(chat: Chat, tokenizer: ModelTokenizer): string {
  const marked = chat.map(({ role, content }) => ({
    role,
    content:
      role === "assistant"
        ? content.trim().replace(/^([^]*<\/think>\s*)?/, `$&${OPEN}`) + CLOSE
        : content,
  }));
  // With today's date in them, the tokens would differ from those that another version has scored.
  const chatTemplate = tokenizer.chatTemplate?.replaceAll(
    /strftime_now\([^)]*\)/g,
    '"26 Jul 2024"',
  );
  const [, rendered] = attempt(() =>
    renderChat({ ...tokenizer, chatTemplate }, marked, false, false),
  );
  return (
    rendered ||
    marked.map(({ role, content }) => `${role}: ${content}`).join("\n")
  );
}

/** A reply counts with the special token that ends its turn. A chat without a reply counts whole, as a text does. */
function scoredText(
  text: Text,
  tokenizer: ModelTokenizer,
  context: number,
): ScoredText {
  const isChat = typeof text !== "string";
  const limit = Math.min(MOST_TOKENS[isChat ? "chat" : "text"], context - 1);
  const marked = (isChat ? markedText(text, tokenizer) : text).slice(
    0,
    CHARACTERS_PER_TOKEN * limit,
  );
  const { before } = tokenizer.added;
  const prefix = isChat && marked.startsWith(before.join("")) ? [] : before;
  const tokensBefore = (end?: number): string[] => [
    ...prefix,
    ...tokenizer.tokenize(marked.slice(0, end).replaceAll(MARKS, "")),
  ];
  const tokens = tokensBefore().slice(0, limit);
  const ids = tokens.flatMap((token) => tokenizer.idOf(token) ?? []);
  if (!isChat || text.every(({ role }) => role !== "assistant")) {
    return { ids, places: range(1, ids.length) };
  }
  /** A token that spans the offset counts as lying after it. */
  const placeAt = (offset: number): number => {
    const start = tokensBefore(offset);
    const place = start.findIndex((token, index) => token !== tokens[index]);
    return place < 0 ? start.length : place;
  };
  const places: number[] = [];
  for (const { index, 0: reply } of marked.matchAll(
    /\uFDD0[^\uFDD0\uFDD1]*/g,
  )) {
    const [start, end] = [placeAt(index), placeAt(index + reply.length)];
    const endsTurn = tokenizer.controlTokens.includes(tokens[end] ?? "");
    places.push(...range(Math.max(1, start), end + Number(endsTurn)));
    if (end >= tokens.length) {
      break;
    }
  }
  return { ids: ids.slice(0, (places.at(-1) ?? 0) + 1), places };
}

/** Leaves out the texts with no token to score, and those past the limit on all tokens. A server needs room to generate one more. */
export function scoredTextsOf(
  texts: readonly Text[],
  tokenizer: ModelTokenizer,
  contextTokens = Infinity,
): ScoredText[] {
  const all: ScoredText[] = [];
  for (const text of texts) {
    if (sumBy(all, ({ ids }) => ids.length) < MOST_TOKENS.all) {
      all.push(
        ...[scoredText(text, tokenizer, contextTokens)].filter(
          ({ places }) => places.length > 0,
        ),
      );
    }
  }
  if (all.length === 0) {
    throw new InputError(
      "No text in evaluation.texts has two tokens, and no chat has a reply near enough to its start.",
      {
        fix: `Use texts of a sentence or more, or chats whose first reply begins within ${Math.min(MOST_TOKENS.chat, contextTokens - 1)} tokens.`,
        field: "evaluation.texts",
      },
    );
  }
  return all;
}

/** Two models' figures can be compared only if this is the same. */
export function tokensDigestOf(texts: readonly ScoredText[]): string {
  return shortDigestOf(
    texts.map(({ ids, places }) =>
      places.length === ids.length - 1 ? ids : { ids, places },
    ),
  );
}

/** Has `score` score every token, and keeps those that count. */
export async function scoreWith(
  texts: readonly ScoredText[],
  score: (ids: number[][]) => Promise<Logprobs>,
): Promise<Logprobs> {
  const all = await score(texts.map(({ ids }) => ids));
  return texts.map(({ places }, index) =>
    places.flatMap((place) => all[index]?.[place - 1] ?? []),
  );
}
