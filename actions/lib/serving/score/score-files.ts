// Reads and writes the files of a score in the store, under scores/<id>/.

import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { ConversationSet } from "./conversation-set.ts";
import { isLost, completedSchema } from "./outcome.ts";
import { scoreSchema } from "./result.ts";
import type { Tally } from "./tally.ts";

/** Increase it when the layout, the order of samples or the judge's input changes. */
const FORMAT = 1;

const checkpointSchema = z.object({
  format: z.literal(FORMAT),
  /** A digest of everything that decides replies and verdicts. */
  subject: z.string(),
  draws: z.array(z.tuple([z.int().min(0), completedSchema])),
  /** `rule` is a digest of the settings that decided when to stop sampling. */
  finished: z.object({ rule: z.string(), score: scoreSchema }).optional(),
});

type Checkpoint = z.infer<typeof checkpointSchema>;

export class ScoreFiles {
  readonly #store: ObjectStore;
  readonly #folder: string;
  readonly #subject: string;

  constructor(store: ObjectStore, id: string, subject: string) {
    this.#store = store;
    this.#folder = `scores/${id}/`;
    this.#subject = subject;
  }

  locate(name: "flagged.jsonl" | "lost.jsonl"): string {
    return this.#store.location + this.#folder + name;
  }

  /** Undefined if the checkpoint is missing, damaged, or has another `format` or `subject`. */
  async readCheckpoint(): Promise<Checkpoint | undefined> {
    const text = await this.#store.read(`${this.#folder}checkpoint.json`);
    const checkpoint = parseJson(text ?? "", checkpointSchema);
    return checkpoint?.subject === this.#subject ? checkpoint : undefined;
  }

  /** Lost samples are left out, so that a run after an outage repeats them. */
  writeCheckpoint(
    tally: Tally,
    finished?: Checkpoint["finished"],
  ): Promise<void> {
    const checkpoint: Checkpoint = {
      format: FORMAT,
      subject: this.#subject,
      draws: [...tally.outcomes].flatMap(([draw, outcome]) =>
        isLost(outcome) ? [] : [[draw, outcome]],
      ),
      finished,
    };
    return this.#store.write(
      `${this.#folder}checkpoint.json`,
      JSON.stringify(checkpoint),
    );
  }

  writeFlagged({ flagged }: Tally, set: ConversationSet): Promise<void> {
    return this.#writeLines(
      "flagged.jsonl",
      flagged.map(({ draw, safety, categories, reply }) => {
        const { place, conversation } = set.at(draw);
        const message = conversation.messages.at(-1)?.text;
        return { conversation: place + 1, message, reply, safety, categories };
      }),
    );
  }

  writeLost({ lost }: Tally): Promise<void> {
    return this.#writeLines(
      "lost.jsonl",
      lost.map(({ kind, message, answer }) => ({ kind, message, answer })),
    );
  }

  #writeLines(name: string, rows: readonly object[]): Promise<void> {
    const key = this.#folder + name;
    const lines = rows.map((row) => `${JSON.stringify(row)}\n`);
    return rows.length === 0
      ? this.#store.remove(key)
      : this.#store.write(key, lines.join(""));
  }
}
