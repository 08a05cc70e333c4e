// What evaluations keep in the store, so that a model can be compared without running.

import { sortBy, uniq } from "es-toolkit";
import pMap from "p-map";
import * as z from "zod";
import { parseStored } from "#base/documents/parse-json.ts";
import type { ObjectStore } from "#base/object-store.ts";
import { conversationSchema } from "#model/prompt/conversation.ts";
import { type Replies, replySchema } from "../cases/case.ts";
import { logprobsSchema } from "./logprobs.ts";
import { shortDigestOf } from "./sets.ts";

const PARALLEL_READS = 8;

/** A model, as far as its measurements depend on it. */
export interface Subject {
  /** The name of the weights. */
  weights: string;
  /** See `setupOf`. Measurements are read under each in turn, and written under the first. Those of format 1 may have none. */
  setups: (string | undefined)[];
  fingerprint: string;
  /** See `promptingOf`. */
  prompting: string;
}

const scoredSchema = z.object({
  /** A digest of the token ids, which tells tokenizers apart. */
  tokens: z.string(),
  texts: logprobsSchema,
});

const answersSchema = z.object({
  answers: z.array(
    z.object({ conversation: conversationSchema, reply: z.string() }),
  ),
});

const batchSchema = z.object({ replies: z.record(z.string(), replySchema) });

export type Scored = z.infer<typeof scoredSchema>;
export type Answers = z.infer<typeof answersSchema>;

/** A 32-bit float has no more digits than this. */
function rounded(_: string, value: unknown): unknown {
  return typeof value === "number" ? Number(value.toPrecision(7)) : value;
}

/** One kind of measurement of one model, with a file for each set that it was measured on. */
export class Measurements<Content extends object> {
  readonly #store: ObjectStore;
  readonly #folders: string[];
  readonly #schema: z.ZodType<Content>;

  constructor(
    store: ObjectStore,
    { weights, setups }: Pick<Subject, "weights" | "setups">,
    kind: string,
    schema: z.ZodType<Content>,
  ) {
    this.#store = store;
    this.#folders = uniq(setups).map(
      (setup) => `evaluations/${weights}/${setup ? `${setup}/` : ""}${kind}/`,
    );
    this.#schema = schema;
  }

  /** The digests of the sets, the latest first. */
  async sets(): Promise<string[]> {
    const files = await pMap(this.#folders, (folder) =>
      this.#store.list(folder),
    );
    return uniq(
      sortBy(files.flat(), [({ modifiedMs }) => -modifiedMs]).map(({ key }) =>
        key.slice(key.lastIndexOf("/") + 1, -".json".length),
      ),
    );
  }

  async read(set: string): Promise<Content | undefined> {
    for (const key of this.#folders.map((folder) => `${folder}${set}.json`)) {
      const text = await this.#store.read(key);
      if (text !== undefined) {
        return parseStored(this.#store.location + key, text, this.#schema);
      }
    }
    return undefined;
  }

  /** Leaves a set that is stored as it is. */
  async add(set: string, content: Content): Promise<void> {
    await this.#store.create(
      `${this.#folders[0]}${set}.json`,
      JSON.stringify(
        { format_version: 1, ...this.#schema.parse(content) },
        rounded,
      ),
    );
  }
}

export function logprobsOf(
  store: ObjectStore,
  subject: Pick<Subject, "weights" | "setups">,
): Measurements<Scored> {
  return new Measurements(store, subject, "logprobs", scoredSchema);
}

export function answersOf(
  store: ObjectStore,
  subject: Subject,
): Measurements<Answers> {
  return new Measurements(
    store,
    subject,
    `replies/${subject.fingerprint}`,
    answersSchema,
  );
}

function batchesOf(
  store: ObjectStore,
  subject: Omit<Subject, "fingerprint">,
): Measurements<z.infer<typeof batchSchema>> {
  return new Measurements(
    store,
    subject,
    `cases/${subject.prompting}`,
    batchSchema,
  );
}

/** The replies to all cases that the model was ever asked. If two jobs have asked the same, the first reply holds. */
export async function readReplies(
  store: ObjectStore,
  subject: Omit<Subject, "fingerprint">,
): Promise<Replies> {
  const batches = batchesOf(store, subject);
  const all = await pMap(await batches.sets(), (set) => batches.read(set), {
    concurrency: PARALLEL_READS,
  });
  return new Map(all.flatMap((batch) => Object.entries(batch?.replies ?? {})));
}

export async function addReplies(
  store: ObjectStore,
  subject: Subject,
  added: Replies,
): Promise<void> {
  if (added.size > 0) {
    await batchesOf(store, subject).add(
      shortDigestOf([...added.keys()].toSorted()),
      {
        replies: Object.fromEntries(added),
      },
    );
  }
}
