import type * as z from "zod";
import { parseStored } from "#base/documents/parse-json.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { orElse } from "#base/tolerate.ts";

/** Caches a file in the store. Keeps the last valid content if the file is unreachable, damaged or deleted. */
export class PolledFile<T> {
  value: T | undefined;
  /** Why the last read failed, if it did. */
  problem: string | undefined;
  readonly #store: ObjectStore;
  readonly #key: string;
  readonly #schema: z.ZodType<T>;
  #text: string | undefined;

  constructor(store: ObjectStore, key: string, schema: z.ZodType<T>) {
    this.#store = store;
    this.#key = key;
    this.#schema = schema;
  }

  /** Logs a problem only when it first appears or changes, not on every poll. */
  async refresh({ progress, signal }: Supervision): Promise<void> {
    const path = this.#store.location + this.#key;
    const read = async (): Promise<string | undefined> => {
      const text = await this.#store.read(this.#key);
      if (text === undefined) {
        return `${path} does not exist. Check the store's URL, or wait for the pipeline to publish it.`;
      }
      if (text !== this.#text) {
        this.value = parseStored(path, text, this.#schema);
        this.#text = text;
      }
      return undefined;
    };
    const problem = await orElse(signal, read, (explanation) => explanation);
    if (problem !== this.problem) {
      if (problem) {
        progress.warn(problem);
      } else {
        progress.note(`Read ${path}.`);
      }
    }
    this.problem = problem;
  }
}
