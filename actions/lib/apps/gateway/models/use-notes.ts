// Notes in the store when apps last called each version, so that one in use is not retired, and which ones are failing.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { mapValues } from "es-toolkit";
import { jsonText } from "#base/documents/parse-json.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import {
  NOTE_INTERVAL_MS,
  type UseNote,
} from "#pipeline/arena/leaderboard/app-use.ts";
import { USE_NOTES } from "#pipeline/record/store-keys.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";

const STORE_TIMEOUT_MS = 5000;
/** A version is failing if over half of this many last requests have failed. */
const LAST_REQUESTS = 10;

function isFailing(outcomes: boolean[] = []): boolean {
  return outcomes.filter(Boolean).length > LAST_REQUESTS / 2;
}

export class UseNotes {
  readonly #store: ObjectStore;
  readonly #supervision: Supervision;
  readonly #key = `${USE_NOTES}${randomUUID()}.json`;
  readonly #since = new Date().toISOString();
  readonly #lastMs = {
    used: new Map<string, number>(),
    battled: new Map<string, number>(),
  };
  readonly #outcomes = new Map<string, boolean[]>();
  #dueMs = 0;

  constructor(store: ObjectStore, supervision: Supervision) {
    this.#store = store;
    this.#supervision = supervision;
  }

  /** A version that has not been called for a while is noted at the next poll. */
  note(id: string, kind: "used" | "battled" = "used"): void {
    const now = Date.now();
    if (now - (this.#lastMs[kind].get(id) ?? 0) > NOTE_INTERVAL_MS) {
      this.#dueMs = 0;
    }
    this.#lastMs[kind].set(id, now);
  }

  /** A change is noted at the next poll. */
  noteOutcome(id: string, hasFailed: boolean): void {
    if (!hasFailed && !this.#outcomes.has(id)) {
      return;
    }
    const last = [...(this.#outcomes.get(id) ?? []), hasFailed].slice(
      -LAST_REQUESTS,
    );
    if (isFailing(last) !== isFailing(this.#outcomes.get(id))) {
      this.#dueMs = 0;
    }
    this.#outcomes.set(id, last);
  }

  async write(): Promise<void> {
    this.#dueMs = Date.now() + NOTE_INTERVAL_MS;
    const times = mapValues(this.#lastMs, (last) =>
      Object.fromEntries(
        [...last].map(([id, ms]) => [id, new Date(ms).toISOString()]),
      ),
    );
    const note: UseNote = {
      format_version: 1,
      since: this.#since,
      until: new Date().toISOString(),
      ...times,
      failing: [...this.#outcomes.keys()].filter((id) =>
        isFailing(this.#outcomes.get(id)),
      ),
    };
    await tolerate(this.#supervision, () =>
      askStore(
        () => this.#store.write(this.#key, jsonText(note)),
        this.#supervision.signal,
        STORE_TIMEOUT_MS,
      ),
    );
  }

  /** Renews the note until the signal fires, and then rejects. */
  async keepWriting(intervalMs: number): Promise<never> {
    for (;;) {
      if (Date.now() >= this.#dueMs) {
        await this.write();
      }
      await sleep(intervalMs, undefined, { signal: this.#supervision.signal });
    }
  }
}
