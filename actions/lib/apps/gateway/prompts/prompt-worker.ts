// The thread that holds one vocabulary, and builds the prompts of every version that has it.

import { parentPort } from "node:worker_threads";
import { memoize } from "es-toolkit";
import { connectThread } from "#base/io/threads.ts";
import { leaveTimeLimitsToParent } from "#base/time-limit.ts";
import {
  type Formatter,
  type Prompt,
  promptBuilder,
} from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { type ThinkingMarks, thinkingMarksOf } from "#model/prompt/thinking.ts";
import {
  type ChatSettings,
  DEFINITION_FILE,
  type TokenizerConfig,
  type Vocabulary,
  loadVocabulary,
} from "#model/prompt/tokenizer.ts";

/** The contents of tokenizer.json, and the settings that apply to them. */
export interface Definition extends Pick<TokenizerConfig, "splitting"> {
  /** Where it is stored, for messages. */
  location: string;
  /** None if the file is missing. */
  pieces: Uint8Array[];
}

export interface Format extends ChatSettings {
  /** Equal for equal formats. */
  key: string;
  formatter: Formatter;
  maxTokens: number;
  thinks: boolean;
}

export interface PromptCalls {
  load(definition: Definition): Promise<ThinkingMarks>;
  promptOf(format: Format, conversation: Conversation): Prompt;
}

let vocabulary: Vocabulary;

const builderOf = memoize(
  ({ formatter, maxTokens, thinks, specialTokens, chatTemplate }: Format) =>
    promptBuilder(
      formatter,
      { ...vocabulary, specialTokens, chatTemplate },
      maxTokens,
      thinks,
    ),
  { getCacheKey: ({ key }) => key },
);

const calls: PromptCalls = {
  async load({ location, pieces, splitting }) {
    const bytes = Buffer.concat(pieces);
    const file = { name: DEFINITION_FILE, size: bytes.length };
    vocabulary = await loadVocabulary(
      {
        name: location,
        files: new Map(pieces.length > 0 ? [[file.name, file]] : []),
        read: () => Promise.resolve(bytes),
      },
      splitting,
    );
    return thinkingMarksOf(vocabulary);
  },
  promptOf: (format, conversation) => builderOf(format)(conversation),
};

if (parentPort) {
  leaveTimeLimitsToParent();
  connectThread(parentPort, calls);
}
