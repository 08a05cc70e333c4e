import type * as z from "zod";
import { parseStored } from "#base/documents/parse-json.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { orElse } from "#base/tolerate.ts";

/** The last good content of a file in the store, through outages, damage and removal. */
export class FollowedFile<T> {
  value: T | undefined;
  /** Why the last read gave nothing. */
  trouble: string | undefined;
  readonly #store: ObjectStore;
  readonly #key: string;
  readonly #schema: z.ZodType<T>;
  #text: string | undefined;

  constructor(store: ObjectStore, key: string, schema: z.ZodType<T>) {
    this.#store = store;
    this.#key = key;
    this.#schema = schema;
  }

  /** A trouble is noted when it begins, not on every read. */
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
    const trouble = await orElse(signal, read, (explanation) => explanation);
    if (trouble !== this.trouble) {
      if (trouble) {
        progress.warn(trouble);
      } else {
        progress.note(`Read ${path}.`);
      }
    }
    this.trouble = trouble;
  }
}
