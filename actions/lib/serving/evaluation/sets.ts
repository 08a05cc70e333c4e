// The texts and the conversations that a model is evaluated on.

import { assetPath } from "#base/assets.ts";
import { digestOf } from "#base/digest.ts";
import type { OpenFile } from "#base/documents/data-file.ts";
import { filesIn } from "#base/io/disk-files.ts";
import { shuffled } from "#base/statistics.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { readConversations } from "#model/prompt/read-conversations.ts";
import { readTextEntries } from "#model/weights/recipe/calibration.ts";
import type { EvaluationOptions } from "#spec/settings/evaluation-schema.ts";
import type { Case } from "../cases/case.ts";

export type Text = string | { role: string; content: string }[];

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

/** The team's texts, or else the shipped, model-written ones. */
export async function readTextSet(
  { texts: path, samples }: EvaluationOptions,
  openFile: OpenFile,
): Promise<EvaluationSet<Text>> {
  const entries = await readTextEntries(
    path === undefined ? filesIn(".") : openFile,
    path ?? assetPath("texts.jsonl"),
    "evaluation.texts",
  );
  const texts = entries.map((entry) =>
    "text" in entry ? entry.text : entry.messages,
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

/** Empty if the submission names none. The reader is loaded only then, since it brings a JSON Schema compiler. */
export async function readCaseSet(
  { cases: path }: EvaluationOptions,
  openFile: OpenFile,
): Promise<Case[]> {
  return path === undefined
    ? []
    : (await import("../cases/read-cases.ts")).readCases(path, openFile);
}

/** Of the requests, as a model with this prompting gets them. */
export function casesDigestOf(
  cases: readonly Case[],
  prompting: string,
): string | undefined {
  return cases[0] && shortDigestOf([prompting, cases.map(({ key }) => key)]);
}
