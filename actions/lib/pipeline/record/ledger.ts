import type { Event } from "./events.ts";
import type { Change, SubmissionRecord } from "./record.ts";
import type { ServiceRecord, Services } from "./service-record.ts";

export interface LedgerEntry extends Pick<Event, "name" | "isQuiet"> {
  /** A version's id, or a service's name. */
  id: string;
  /** Set if the event was caused by the last commit to the record's submission file. */
  effect?: Change["effect"];
}

export interface Records {
  records: readonly SubmissionRecord[];
  services: Services;
}

/** The planner's working copy of the records, with a log of the events applied to them. */
export class Ledger {
  readonly entries: LedgerEntry[];
  readonly services: Map<string, ServiceRecord>;
  readonly stamp: { run: string; at: string };
  readonly #records: Map<string, SubmissionRecord>;

  constructor(
    {
      records,
      services,
      entries = [],
    }: Records & { entries?: readonly LedgerEntry[] },
    stamp: Ledger["stamp"],
  ) {
    this.#records = new Map(records.map((record) => [record.id, record]));
    this.services = new Map(services);
    this.stamp = stamp;
    this.entries = [...entries];
  }

  get records(): SubmissionRecord[] {
    return [...this.#records.values()];
  }

  find(id = ""): SubmissionRecord | undefined {
    return this.#records.get(id);
  }

  get(id: string): SubmissionRecord {
    const record = this.find(id);
    if (record === undefined) {
      throw new RangeError(`There is no record ${id}`);
    }
    return record;
  }

  add(record: SubmissionRecord, effect?: LedgerEntry["effect"]): void {
    this.#records.set(record.id, { ...record, updated: this.stamp });
    this.entries.push({ id: record.id, name: "create", effect });
  }

  /** Unless the event is quiet, the new stamp has the version reported again. */
  apply(
    id: string,
    { name, isQuiet, apply }: Event,
    effect?: LedgerEntry["effect"],
  ): void {
    const record = apply(this.get(id));
    this.#records.set(
      id,
      isQuiet ? record : { ...record, updated: this.stamp },
    );
    this.entries.push({ id, name, isQuiet, effect });
  }

  /** Does nothing if the service has gone, or the event returns it as it is. */
  applyToService(id: string, { name, apply }: Event<ServiceRecord>): void {
    const before = this.services.get(id);
    const after = before && apply(before);
    if (after && after !== before) {
      this.services.set(id, after);
      this.entries.push({ id, name });
    }
  }
}
