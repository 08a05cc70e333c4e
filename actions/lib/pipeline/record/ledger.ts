import { isSameServer } from "#serving/manifest/service.ts";
import type { RecordEvent } from "./events.ts";
import { liveServices } from "./queries.ts";
import type { Change, SubmissionRecord } from "./record.ts";
import { applyEvent } from "./transitions.ts";

export interface LedgerEntry {
  id: string;
  event: RecordEvent | { type: "admitted" };
  /** Set if the event was caused by the last commit to the record's submission file. */
  effect?: Change["effect"];
}

/** The planner's working copy of the records, with a log of the events applied to them. */
export class Ledger {
  readonly entries: LedgerEntry[];
  readonly #records: Map<string, SubmissionRecord>;
  readonly stamp: { run: string; at: string };

  constructor(
    records: readonly SubmissionRecord[],
    stamp: Ledger["stamp"],
    entries: readonly LedgerEntry[] = [],
  ) {
    this.#records = new Map(records.map((record) => [record.id, record]));
    this.stamp = stamp;
    this.entries = [...entries];
  }

  get records(): SubmissionRecord[] {
    return [...this.#records.values()];
  }

  copy(): Ledger {
    return new Ledger(this.records, this.stamp, this.entries);
  }

  has(id: string): boolean {
    return this.#records.has(id);
  }

  get(id: string): SubmissionRecord {
    const record = this.#records.get(id);
    if (record === undefined) {
      throw new RangeError(`There is no record ${id}`);
    }
    return record;
  }

  add(record: SubmissionRecord, effect?: LedgerEntry["effect"]): void {
    this.#records.set(record.id, { ...record, updated: this.stamp });
    this.entries.push({ id: record.id, event: { type: "admitted" }, effect });
  }

  /** A service's name does not cover its whole spec. A version that joins a live service takes that spec, so its pods never restart. */
  #withLiveService(event: RecordEvent): RecordEvent {
    const own = event.type === "stageEnded" && event.results?.service;
    if (!own) {
      return event;
    }
    const live = liveServices(this.records);
    const joined =
      live.get(own.name) ??
      [...live.values()].find((other) => isSameServer(own, other));
    const service = { ...(joined ?? own), replicas: own.replicas };
    return { ...event, results: { ...event.results, service } };
  }

  apply(id: string, event: RecordEvent, effect?: LedgerEntry["effect"]): void {
    const record = applyEvent(this.get(id), this.#withLiveService(event));
    // A change of `updated` has the version reported again, which these notes are not worth.
    const isQuiet =
      event.type === "noted" &&
      ["use", "upgrade", "file_fingerprint"].includes(event.field);
    this.#records.set(
      id,
      isQuiet ? record : { ...record, updated: this.stamp },
    );
    this.entries.push({ id, event, effect });
  }
}
