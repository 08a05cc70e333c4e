// Versions whose tokenizers have the same content share a thread. The threads that were used last are kept.

import { subtle } from "node:crypto";
import pLimit from "p-limit";
import { digestOf } from "#base/digest.ts";
import type { Prompt } from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { ThinkingMarks } from "#model/prompt/thinking.ts";
import {
  type ChatSettings,
  DEFINITION_FILE,
  type TokenizerConfig,
  readTokenizerConfig,
} from "#model/prompt/tokenizer.ts";
import type { ModelFiles } from "#model/weights/checkpoint/source.ts";
import { PromptThread } from "./prompt-thread.ts";
import type { Definition, Format } from "./prompt-worker.ts";

const PARALLEL_DOWNLOADS = 4;

export interface SharedTokenizer extends ChatSettings {
  digest: string;
  marks: ThinkingMarks;
  /** Loads the tokenizer again, if others have taken its place. */
  promptOf(format: Format, conversation: Conversation): Promise<Prompt>;
}

interface Loaded {
  thread: PromptThread;
  marks: ThinkingMarks;
}

async function readDefinition(
  source: ModelFiles,
  splitting: Definition["splitting"],
): Promise<Definition> {
  const file = source.files.get(DEFINITION_FILE);
  const bytes = file && (await source.read(file, 0, file.size));
  return { location: source.name, bytes, splitting };
}

async function digestOfDefinition({
  bytes = new Uint8Array(),
  splitting,
}: Definition): Promise<string> {
  // Unlike createHash, this works off the event loop.
  const hash = await subtle.digest("SHA-256", bytes);
  return digestOf([Buffer.from(hash).toString("hex"), splitting]);
}

export class Tokenizers {
  readonly #limit: number;
  /** By digest, in the order of their last use. */
  readonly #loaded = new Map<string, Loaded>();
  readonly #downloading = pLimit(PARALLEL_DOWNLOADS);
  /** Parsing a tokenizer takes a core, and more memory than holding it. */
  readonly #parsing = pLimit(1);

  constructor(limit: number) {
    this.#limit = limit;
  }

  get count(): number {
    return this.#loaded.size;
  }

  async open(openFiles: () => Promise<ModelFiles>): Promise<SharedTokenizer> {
    const { source, digest, marks, splitting, ...chat } =
      await this.#downloading(async () => this.#identify(await openFiles()));
    const reload = (): Promise<Loaded> =>
      this.#load(digest, () => readDefinition(source, splitting));
    return {
      ...chat,
      digest,
      marks,
      promptOf: async (format, conversation) =>
        (this.#use(digest) ?? (await reload())).thread.promptOf(
          format,
          conversation,
        ),
    };
  }

  keepOnly(digests: ReadonlySet<string>): void {
    for (const digest of this.#loaded.keys()) {
      if (!digests.has(digest)) {
        void this.#unload(digest);
      }
    }
  }

  /** Apart from `open`, so that no closure keeps the definition's bytes. */
  async #identify(
    source: ModelFiles,
  ): Promise<
    TokenizerConfig &
      Pick<SharedTokenizer, "digest" | "marks"> & { source: ModelFiles }
  > {
    const config = await readTokenizerConfig(source);
    const definition = await readDefinition(source, config.splitting);
    const digest = await digestOfDefinition(definition);
    const { marks } =
      this.#loaded.get(digest) ??
      (await this.#load(digest, () => Promise.resolve(definition)));
    return { ...config, source, digest, marks };
  }

  #use(digest: string): Loaded | undefined {
    const loaded = this.#loaded.get(digest);
    this.#loaded.delete(digest);
    if (loaded === undefined || loaded.thread.hasEnded) {
      return undefined;
    }
    this.#loaded.set(digest, loaded);
    return loaded;
  }

  async #unload(digest: string): Promise<void> {
    const loaded = this.#loaded.get(digest);
    this.#loaded.delete(digest);
    await loaded?.thread.close();
  }

  #load(digest: string, read: () => Promise<Definition>): Promise<Loaded> {
    const start = async (): Promise<Loaded> => {
      const definition = await read();
      const thread = new PromptThread();
      const marks = await thread
        .load(definition)
        .catch(async (error: unknown) => {
          await thread.close();
          throw error;
        });
      const [oldest] = this.#loaded.keys();
      if (oldest !== undefined && this.#loaded.size >= this.#limit) {
        await this.#unload(oldest);
      }
      this.#loaded.set(digest, { thread, marks });
      return { thread, marks };
    };
    return this.#parsing(() => this.#use(digest) ?? start());
  }
}
