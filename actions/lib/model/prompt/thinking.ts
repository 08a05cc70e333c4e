// How a model that reasons before it answers marks its thinking.

import type { Vocabulary } from "./tokenizer.ts";

export interface ThinkingMarks {
  opening: string;
  /** What the model writes when it has finished thinking. */
  closing: string;
  /** What stands between `closing` and the answer. */
  bridge: string;
}

const USUAL: ThinkingMarks = {
  opening: "<think>\n",
  closing: "</think>",
  bridge: "\n\n",
};

/** Each with the token by which its models are recognized. */
const MARKS: [token: string, marks: ThinkingMarks][] = [
  ["</think>", USUAL],
  // Gemma 4
  [
    "<channel|>",
    { opening: "<|channel>thought\n", closing: "<channel|>", bridge: "" },
  ],
  // Magistral and Ministral 3
  ["[/THINK]", { opening: "[THINK]", closing: "[/THINK]", bridge: "" }],
  // gpt-oss
  [
    "<|channel|>",
    {
      opening: "<|channel|>analysis<|message|>",
      closing: "<|end|>",
      bridge: "<|start|>assistant<|channel|>final<|message|>",
    },
  ],
];

/** An upper bound on the tokens of a closing mark and its bridge. */
export const CLOSING_TOKENS = 16;

export function thinkingMarksOf(tokenizer: Vocabulary): ThinkingMarks {
  return (
    MARKS.find(([token]) => tokenizer.idOf(token) !== undefined)?.[1] ?? USUAL
  );
}

export function opensThinking(
  prompt: string,
  { opening }: ThinkingMarks,
): boolean {
  return prompt.trimEnd().endsWith(opening.trim());
}
