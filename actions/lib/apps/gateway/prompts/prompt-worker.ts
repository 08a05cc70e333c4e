// The thread that holds one vocabulary, and builds the prompts of every version that has it.

import { parentPort } from "node:worker_threads";
import { connectThread } from "#base/io/threads.ts";
import {
  type PromptInput,
  type Prompter,
  prompterOf,
} from "#model/prompt/build-prompt.ts";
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

export interface PromptCalls {
  load(definition: Definition): Promise<void>;
  promptOf(chat: ChatSettings, input: PromptInput): ReturnType<Prompter>;
}

let vocabulary: Vocabulary;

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
  },
  promptOf: (chat, input) => prompterOf({ ...vocabulary, ...chat })(input),
};

if (parentPort) {
  connectThread(parentPort, calls);
}
