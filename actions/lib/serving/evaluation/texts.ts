// The texts on which perplexity and divergence are measured.

import { assetPath } from "#base/assets.ts";
import type { OpenFile } from "#base/documents/json-lines.ts";
import { InputError } from "#base/errors.ts";
import { filesIn } from "#base/io/disk-files.ts";
import { shuffled } from "#base/statistics.ts";
import type { Vocabulary } from "#model/prompt/tokenizer.ts";
import { readTextEntries } from "#model/weights/recipe/calibration.ts";

const FIELD = "evaluation.texts";
const MOST_TEXTS = 256;
const MOST_TOKENS = 512;
/** Tokenizing more than this of a text would be wasted. */
const MOST_CHARACTERS = 16 * MOST_TOKENS;

/** The team's texts, or else the shipped, model-written ones. Chats get no formatter, so the figures depend on the weights alone. */
export async function readTexts(
  openFile: OpenFile,
  path: string | undefined,
): Promise<string[]> {
  const entries = await (path === undefined
    ? readTextEntries(filesIn("."), assetPath("texts.jsonl"), FIELD)
    : readTextEntries(openFile, path, FIELD));
  const texts = entries.map((entry) =>
    "text" in entry
      ? entry.text
      : entry.messages
          .map(({ role, content }) => `${role}: ${content}`)
          .join("\n"),
  );
  // Shuffled, because the file may be sorted by length or by subject.
  return texts.length > MOST_TEXTS
    ? shuffled(texts, "texts").slice(0, MOST_TEXTS)
    : texts;
}

/** The first token of a text is not predicted, so a text needs two. */
export function tokenIdsOf(
  texts: readonly string[],
  tokenizer: Vocabulary,
): number[][] {
  const all = texts
    .map((text) =>
      [
        ...tokenizer.added.before,
        ...tokenizer.tokenize(text.slice(0, MOST_CHARACTERS)),
      ]
        .slice(0, MOST_TOKENS)
        .flatMap((token) => tokenizer.idOf(token) ?? []),
    )
    .filter(({ length }) => length >= 2);
  if (all.length === 0) {
    throw new InputError(`No text in ${FIELD} has two tokens.`, {
      fix: "Use texts of a sentence or more.",
      field: FIELD,
    });
  }
  return all;
}
