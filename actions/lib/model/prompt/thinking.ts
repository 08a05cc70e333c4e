// How a model that reasons before it answers marks its thinking.

import type { Vocabulary } from "./tokenizer.ts";

const USUAL = { token: "</think>", opening: "<think>\n", closing: "</think>" };

/** `token` is the one by which a model with these marks is recognized. */
export const THINKING_MARKS = [
  USUAL,
  // Gemma 4
  {
    token: "<channel|>",
    opening: "<|channel>thought\n",
    closing: "<channel|>",
  },
  // Magistral and Ministral 3
  { token: "[/THINK]", opening: "[THINK]", closing: "[/THINK]" },
  // Seed-OSS
  { token: "</seed:think>", opening: "<seed:think>", closing: "</seed:think>" },
  // gpt-oss
  {
    token: "<|channel|>",
    opening: "<|channel|>analysis<|message|>",
    closing: "<|end|><|start|>assistant<|channel|>final<|message|>",
  },
];

/** An upper bound on the tokens of a closing mark. */
export const CLOSING_TOKENS = 16;

/** Undefined if the model has no token for any of the marks. */
export function thinkingMarksOf(
  tokenizer: Vocabulary,
): typeof USUAL | undefined {
  return THINKING_MARKS.find(
    ({ token }) => tokenizer.idOf(token) !== undefined,
  );
}

export function opensThinking(prompt: string): boolean {
  const end = prompt.trimEnd();
  return THINKING_MARKS.some(({ opening }) => end.endsWith(opening.trim()));
}

export function withThinkingOpen(
  prompt: string,
  tokenizer: Vocabulary,
): string {
  const { opening } = thinkingMarksOf(tokenizer) ?? USUAL;
  return opensThinking(prompt) ? prompt : prompt + opening;
}
