// Truncation tokenizes about ten nearly identical prompts on every turn. If a tokenizer never
// merges across words, the token counts of a text's parts add up, so they can be cached.

import { sumBy } from "es-toolkit";
import { WORD_GAP, keepsWordsApart, type TokenizerFiles } from "./word-gaps.ts";

type Count = (text: string) => number;

const GAP = new RegExp(WORD_GAP, "g");
/** Some tokenizers mark the start of a text, so later words are counted with this word in front. */
const OPENING = "a";
const CACHE_CHARACTERS = 1_000_000;
/** The memory overhead of a cache entry, in characters. */
const ENTRY_CHARACTERS = 32;
const LONGEST_WORD = 2048;
const PIECE = 512;

function memoized(count: Count): Count {
  const counts = new Map<string, number>();
  let characters = 0;
  return (text) => {
    let tokens = counts.get(text);
    if (tokens === undefined) {
      tokens = count(text);
      characters += text.length + ENTRY_CHARACTERS;
      if (characters > CACHE_CHARACTERS) {
        counts.clear();
        characters = 0;
      } else {
        // Copied, because a substring would keep the whole prompt in memory.
        counts.set(structuredClone(text), tokens);
      }
    }
    return tokens;
  };
}

function nextGap(text: string, from: number): number {
  GAP.lastIndex = from;
  return GAP.exec(text)?.index ?? text.length;
}

/**
 * Merging thousands of characters without a word gap takes seconds. So such a text is counted in
 * cached pieces, with a token more for each cut. They are cut from the end, which truncation keeps.
 */
export function boundedCount(count: Count): Count {
  const countPiece = memoized(count);
  return (text) => {
    if (
      text.length <= LONGEST_WORD ||
      text.split(GAP).every(({ length }) => length <= LONGEST_WORD)
    ) {
      return count(text);
    }
    let total = -1;
    for (let end = text.length; end > 0; end -= PIECE) {
      total += countPiece(text.slice(Math.max(0, end - PIECE), end)) + 1;
    }
    return total;
  };
}

/** Returns an equivalent of `count` that caches per word and line, if that is exact for this tokenizer. */
export function fasterCount(count: Count, files: TokenizerFiles): Count {
  if (!keepsWordsApart(files)) {
    return count;
  }
  const openingTokens = count(OPENING);
  const countFirstWord = memoized(count);
  const countWord = memoized((word) => count(OPENING + word) - openingTokens);
  const countLine = memoized((line) => sumBy(line.split(GAP), countWord));
  return (text) => {
    let start = nextGap(text, 0);
    let total = countFirstWord(text.slice(0, start));
    // Each part ends at the first gap of a line, so a message splits the same way at any position.
    while (start < text.length) {
      const lineEnd = text.indexOf("\n", start);
      const end = lineEnd < 0 ? text.length : nextGap(text, lineEnd);
      total += countLine(text.slice(start, end));
      start = end;
    }
    return total;
  };
}
