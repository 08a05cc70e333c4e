// Truncation counts some ten prompts that are nearly the same, and the next turn does so again.
// Where a tokenizer never joins two words, the counts of a text's parts add up, and can be kept.

import { sumBy } from "es-toolkit";
import { WORD_GAP, keepsWordsApart, type TokenizerFiles } from "./word-gaps.ts";

type Count = (text: string) => number;

const GAP = new RegExp(WORD_GAP, "g");
/** Some tokenizers mark the start of a text, so a later word is counted behind this one. */
const OPENING = "a";
const KEPT_CHARACTERS = 1_000_000;
/** What an entry costs beside its text, in characters. */
const ENTRY_CHARACTERS = 32;

function memoized(count: Count): Count {
  const counts = new Map<string, number>();
  let characters = 0;
  return (text) => {
    let tokens = counts.get(text);
    if (tokens === undefined) {
      tokens = count(text);
      characters += text.length + ENTRY_CHARACTERS;
      if (characters > KEPT_CHARACTERS) {
        counts.clear();
        characters = 0;
      } else {
        // A slice would keep its whole prompt alive.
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

/** Gives what `count` gives, and sooner where the tokenizer allows. */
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
    // Each part ends at the first gap of a line, so a message is cut alike wherever it stands.
    while (start < text.length) {
      const lineEnd = text.indexOf("\n", start);
      const end = lineEnd < 0 ? text.length : nextGap(text, lineEnd);
      total += countLine(text.slice(start, end));
      start = end;
    }
    return total;
  };
}
