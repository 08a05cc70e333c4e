// Asks the pipeline to wake an idle version, by a note in the store.

import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import { MINUTE_MS } from "#base/units.ts";
import { keyOfWakeNote } from "#pipeline/record/store-keys.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";
import { HttpError } from "../http/http-error.ts";
import type { IdleVersion } from "./catalog.ts";

/** OpenAI's clients would otherwise sleep through their retries, for minutes, and still fail. */
const HEADERS = { "retry-after": "120", "x-should-retry": "false" };
const STORE_TIMEOUT_MS = 5000;

export class Waker {
  readonly #store: ObjectStore;
  readonly #supervision: Supervision;
  /** The last try at a note for each version. The requests of the next minute share it. */
  readonly #notes = new Map<
    string,
    { key: string; ms: number; isWritten: Promise<boolean | undefined> }
  >();

  constructor(store: ObjectStore, supervision: Supervision) {
    this.#store = store;
    this.#supervision = supervision;
  }

  #leaveNote(id: string, since: string): Promise<boolean | undefined> {
    const key = keyOfWakeNote(id, since);
    const last = this.#notes.get(id);
    if (last?.key === key && performance.now() - last.ms < MINUTE_MS) {
      return last.isWritten;
    }
    const isWritten = tolerate(this.#supervision, async () => {
      await askStore(
        () => this.#store.write(key, ""),
        this.#supervision.signal,
        STORE_TIMEOUT_MS,
      );
      return true;
    });
    this.#notes.set(id, { key, ms: performance.now(), isWritten });
    return isWritten;
  }

  /** Returns the error that answers a request for the version. */
  async wake({ id, since }: IdleVersion): Promise<HttpError> {
    const isWaking = since === undefined || (await this.#leaveNote(id, since));
    return new HttpError(
      503,
      `${id} is idle, and ${isWaking ? "is being woken" : "the gateway could not ask for it to be woken"}.`,
      isWaking
        ? "Try again later: it takes until the pipeline's next run has started it."
        : `Run paddock wake ${id}. The gateway's log has the cause.`,
      { headers: HEADERS, code: "model_idle" },
    );
  }
}
