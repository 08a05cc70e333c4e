// Versions whose tokenizers have the same content share a thread. The threads that were used last are kept.

import { createHash } from "node:crypto";
import { difference, range } from "es-toolkit";
import { LRUCache } from "lru-cache";
import pLimit from "p-limit";
import { digestOf } from "#base/digest.ts";
import { MIB } from "#base/units.ts";
import type { Prompter } from "#model/prompt/build-prompt.ts";
import {
  DEFINITION_FILE,
  type TokenizerConfig,
  readTokenizerConfig,
} from "#model/prompt/tokenizer.ts";
import type { ModelFiles } from "#model/weights/checkpoint/source.ts";
import { PromptThread } from "./prompt-thread.ts";
import type { Definition } from "./prompt-worker.ts";

const PARALLEL_DOWNLOADS = 4;
const PIECE_BYTES = MIB;

export interface SharedTokenizer {
  digest: string;
  /** Loads the tokenizer again, if others have taken its place. */
  promptOf: Prompter;
}

/** In pieces, since copying or hashing tens of megabytes at once would hold up the event loop. */
async function* piecesOfDefinition(
  source: ModelFiles,
): AsyncGenerator<Uint8Array> {
  const file = source.files.get(DEFINITION_FILE);
  if (file === undefined) {
    return;
  }
  for (const start of range(0, file.size, PIECE_BYTES)) {
    yield source.read(file, start, Math.min(PIECE_BYTES, file.size - start));
  }
}

async function readDefinition(
  source: ModelFiles,
  splitting: Definition["splitting"],
): Promise<Definition> {
  const pieces = [];
  for await (const piece of piecesOfDefinition(source)) {
    pieces.push(piece);
  }
  return { location: source.name, pieces, splitting };
}

async function identify(
  source: ModelFiles,
): Promise<TokenizerConfig & { source: ModelFiles; digest: string }> {
  const config = await readTokenizerConfig(source);
  const hash = createHash("sha256");
  for await (const piece of piecesOfDefinition(source)) {
    hash.update(piece);
  }
  return {
    ...config,
    source,
    digest: digestOf([hash.digest("hex"), config.splitting]),
  };
}

export class Tokenizers {
  /** By digest. */
  readonly #loaded: LRUCache<string, PromptThread>;
  readonly #downloading = pLimit(PARALLEL_DOWNLOADS);
  /** Parsing a tokenizer takes a core, and more memory than holding it. */
  readonly #parsing = pLimit(1);

  constructor(limit: number) {
    this.#loaded = new LRUCache({
      max: limit,
      dispose: (thread) => void thread.close(),
    });
  }

  get count(): number {
    return this.#loaded.size;
  }

  async open(openFiles: () => Promise<ModelFiles>): Promise<SharedTokenizer> {
    const { source, digest, splitting, ...chat } = await this.#downloading(
      async () => identify(await openFiles()),
    );
    const reload = (): Promise<PromptThread> =>
      this.#load(digest, () => readDefinition(source, splitting));
    // Its place in the order of use is left alone.
    if (!this.#loaded.has(digest)) {
      await reload();
    }
    return {
      digest,
      promptOf: async (input) =>
        (this.#use(digest) ?? (await reload())).promptOf(chat, input),
    };
  }

  keepOnly(digests: readonly string[]): void {
    for (const digest of difference([...this.#loaded.keys()], digests)) {
      this.#loaded.delete(digest);
    }
  }

  #use(digest: string): PromptThread | undefined {
    const loaded = this.#loaded.get(digest);
    return loaded?.hasEnded ? undefined : loaded;
  }

  #load(
    digest: string,
    read: () => Promise<Definition>,
  ): Promise<PromptThread> {
    const start = async (): Promise<PromptThread> => {
      const definition = await read();
      const thread = new PromptThread();
      await thread.load(definition).catch(async (error: unknown) => {
        await thread.close();
        throw error;
      });
      this.#loaded.set(digest, thread);
      return thread;
    };
    return this.#parsing(() => this.#use(digest) ?? start());
  }
}
