// What KEDA reads of each service. It adds up the gateways' figures, so each is a mean: peaks at different times would add up to too much.

/** The time that requests have been open for, in all, up to a moment. */
interface Mark {
  atMs: number;
  openMs: number;
}

export class Demand {
  readonly #periodMs: number;
  #open = 0;
  #now: Mark = { atMs: performance.now(), openMs: 0 };
  #marks: [older: Mark, newer: Mark] = [this.#now, this.#now];

  constructor(periodMs: number) {
    this.#periodMs = periodMs;
  }

  #advance(): void {
    const atMs = performance.now();
    const last = this.#now;
    const openMs = last.openMs + this.#open * (atMs - last.atMs);
    const [, newer] = this.#marks;
    if (atMs - last.atMs > this.#periodMs) {
      // Nothing has changed for a whole period, so what came before it no longer counts.
      const start = {
        atMs: atMs - this.#periodMs,
        openMs: openMs - this.#open * this.#periodMs,
      };
      this.#marks = [start, { atMs, openMs }];
    } else if (atMs - newer.atMs > this.#periodMs) {
      this.#marks = [newer, { atMs, openMs }];
    }
    this.#now = { atMs, openMs };
  }

  count(change: 1 | -1): void {
    this.#advance();
    this.#open += change;
  }

  /** The mean of the open and held requests, over the last one or two periods. */
  get requests(): number {
    this.#advance();
    const [older] = this.#marks;
    const mean =
      (this.#now.openMs - older.openMs) /
      Math.max(1, this.#now.atMs - older.atMs);
    // KEDA counts in thousandths, and one short request must keep a pod.
    return Math.ceil(1000 * mean) / 1000;
  }
}
