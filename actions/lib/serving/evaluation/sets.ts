// The texts and the conversations that a model is evaluated on.

import { assetPath } from "#base/assets.ts";
import { digestOf } from "#base/digest.ts";
import type { OpenFile } from "#base/documents/json-lines.ts";
import { InputError } from "#base/errors.ts";
import { filesIn } from "#base/io/disk-files.ts";
import { shuffled } from "#base/statistics.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { readConversations } from "#model/prompt/read-conversations.ts";
import type { Vocabulary } from "#model/prompt/tokenizer.ts";
import { readTextEntries } from "#model/weights/recipe/calibration.ts";
import type { EvaluationOptions } from "#spec/settings/evaluation-schema.ts";

const MOST_TOKENS = 512;
/** Tokenizing more than this of a text would be wasted. */
const MOST_CHARACTERS = 16 * MOST_TOKENS;

export interface EvaluationSet<Item> {
  items: Item[];
  /** Of the content. Results are compared only if their sets have the same digest. */
  digest: string;
}

export function shortDigestOf(content: unknown): string {
  return digestOf(content).slice(0, 16);
}

function sampleOf<Item>(all: Item[], size: number): EvaluationSet<Item> {
  // Shuffled, because the file may be sorted by length or by subject.
  const items = all.length > size ? shuffled(all, "set").slice(0, size) : all;
  return { items, digest: shortDigestOf(items) };
}

/** The team's texts, or else the shipped, model-written ones. Chats get no formatter, so the figures depend on the weights alone. */
export async function readTextSet(
  { texts: path, samples }: EvaluationOptions,
  openFile: OpenFile,
): Promise<EvaluationSet<string>> {
  const entries = await readTextEntries(
    path === undefined ? filesIn(".") : openFile,
    path ?? assetPath("texts.jsonl"),
    "evaluation.texts",
  );
  const texts = entries.map((entry) =>
    "text" in entry
      ? entry.text
      : entry.messages
          .map(({ role, content }) => `${role}: ${content}`)
          .join("\n"),
  );
  return sampleOf(texts, samples);
}

/** The team's conversations, or else the shipped, model-written ones. */
export async function readJudgedSet(
  { conversations: path, samples }: EvaluationOptions,
  openFile: OpenFile,
): Promise<EvaluationSet<Conversation>> {
  const conversations = await readConversations(
    path === undefined ? filesIn(".") : openFile,
    path ?? assetPath("judged-conversations.jsonl"),
    "evaluation.conversations",
  );
  return sampleOf(conversations, samples);
}

/** The first token of a text is not predicted, so a text needs two. A server needs room to generate one more. */
export function tokenIdsOf(
  texts: readonly string[],
  tokenizer: Vocabulary,
  contextTokens = Infinity,
): number[][] {
  const all = texts
    .map((text) =>
      [
        ...tokenizer.added.before,
        ...tokenizer.tokenize(text.slice(0, MOST_CHARACTERS)),
      ]
        .slice(0, Math.min(MOST_TOKENS, contextTokens - 1))
        .flatMap((token) => tokenizer.idOf(token) ?? []),
    )
    .filter(({ length }) => length >= 2);
  if (all.length === 0) {
    throw new InputError("No text in evaluation.texts has two tokens.", {
      fix: "Use texts of a sentence or more.",
      field: "evaluation.texts",
    });
  }
  return all;
}
