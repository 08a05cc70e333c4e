// What evaluations keep in the store, so that a model can be compared without running.

import * as z from "zod";
import { parseStored } from "#base/documents/parse-json.ts";
import type { ObjectStore } from "#base/object-store.ts";
import { conversationSchema } from "#model/prompt/conversation.ts";
import { logprobsSchema } from "./logprobs.ts";

/** A version, as far as its measurements depend on it. */
export interface Subject {
  /** The name of the weights. */
  weights: string;
  fingerprint: string;
}

const scoredSchema = z.object({
  /** A digest of the token ids, which tells tokenizers apart. */
  tokens: z.string(),
  texts: logprobsSchema,
});

const repliesSchema = z.object({
  answers: z.array(
    z.object({ conversation: conversationSchema, reply: z.string() }),
  ),
});

/** A 32-bit float has no more digits than this. */
function rounded(_: string, value: unknown): unknown {
  return typeof value === "number" ? Number(value.toPrecision(7)) : value;
}

/** One kind of measurement of one model, with a file for each set that it was measured on. */
class Measurements<Content extends object> {
  readonly #store: ObjectStore;
  readonly #folder: string;
  readonly #schema: z.ZodType<Content>;

  constructor(store: ObjectStore, folder: string, schema: z.ZodType<Content>) {
    this.#store = store;
    this.#folder = `evaluations/${folder}/`;
    this.#schema = schema;
  }

  /** The digests of the sets, the latest first. */
  async sets(): Promise<string[]> {
    return (await this.#store.list(this.#folder))
      .toSorted((a, b) => b.modifiedMs - a.modifiedMs)
      .map(({ key }) => key.slice(this.#folder.length, -".json".length));
  }

  async read(set: string): Promise<Content | undefined> {
    const key = `${this.#folder}${set}.json`;
    const text = await this.#store.read(key);
    return text === undefined
      ? undefined
      : parseStored(this.#store.location + key, text, this.#schema);
  }

  /** Measures only what is not stored. If two jobs measure at once, both get what the first one stored. */
  async readOr(set: string, measure: () => Promise<Content>): Promise<Content> {
    const stored = await this.read(set);
    if (stored) {
      return stored;
    }
    const content = this.#schema.parse(await measure());
    await this.#store.create(
      `${this.#folder}${set}.json`,
      JSON.stringify({ format_version: 1, ...content }, rounded),
    );
    return (await this.read(set)) ?? content;
  }
}

export function logprobsOf(
  store: ObjectStore,
  { weights }: Pick<Subject, "weights">,
): Measurements<z.infer<typeof scoredSchema>> {
  return new Measurements(store, `${weights}/logprobs`, scoredSchema);
}

export function repliesOf(
  store: ObjectStore,
  { weights, fingerprint }: Subject,
): Measurements<z.infer<typeof repliesSchema>> {
  return new Measurements(
    store,
    `${weights}/replies/${fingerprint}`,
    repliesSchema,
  );
}
