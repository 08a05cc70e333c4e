import { Worker } from "node:worker_threads";
import { assetPath } from "#base/assets.ts";
import { PlatformError, messageOf } from "#base/errors.ts";
import { type Remote, connectThread } from "#base/io/threads.ts";
import type { PromptInput, Prompter } from "#model/prompt/build-prompt.ts";
import type { ChatSettings } from "#model/prompt/tokenizer.ts";
import type { Definition, PromptCalls } from "./prompt-worker.ts";

const PROMPT_LIMIT_S = 10;
const MEMORY_LIMITS = {
  maxYoungGenerationSizeMb: 8,
  maxOldGenerationSizeMb: 1024,
};

/** Keeps tokenizing, and parsing a tokenizer, off the event loop. */
export class PromptThread {
  hasEnded = false;
  readonly #worker = new Worker(assetPath("prompt-worker.js"), {
    resourceLimits: MEMORY_LIMITS,
  });
  readonly #calls: Remote<PromptCalls> = connectThread(this.#worker, {});
  #open = 0;
  #last: Promise<unknown> = Promise.resolve();
  /** Restarted whenever the thread begins a prompt. */
  readonly #watchdog = setTimeout(() => {
    if (this.#open > 0) {
      this.#end(`a prompt took over ${PROMPT_LIMIT_S} s`);
    }
  }, PROMPT_LIMIT_S * 1000).unref();

  constructor() {
    this.#worker.on("error", (error) => this.#end(messageOf(error))).unref();
  }

  #end(cause: string): void {
    this.hasEnded = true;
    this.#calls.$close(
      new PlatformError(`A tokenizer's thread was ended: ${cause}.`, {
        fix: "The next request starts another. If this recurs, check the model's tokenizer and chat template.",
      }),
    );
    void this.#worker.terminate();
  }

  load(definition: Definition): Promise<void> {
    return this.#calls.load(definition);
  }

  async promptOf(
    chat: ChatSettings,
    input: PromptInput,
  ): Promise<Awaited<ReturnType<Prompter>>> {
    if (this.#open === 0) {
      this.#watchdog.refresh();
    }
    this.#open += 1;
    const prompt = this.#calls.promptOf(chat, input);
    this.#last = prompt;
    try {
      return await prompt;
    } finally {
      this.#open -= 1;
      this.#watchdog.refresh();
    }
  }

  /** Ends the thread once it has built the prompts that were asked for. */
  async close(): Promise<void> {
    await Promise.allSettled([this.#last]);
    await this.#worker.terminate();
  }
}
