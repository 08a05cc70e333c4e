// Has the adapters of one service take turns. vLLM would leave a further one waiting for as long as the others stay busy.

export class Slots {
  #count = 1;
  /** The open requests of each adapter that has a slot, the one that has had it longest first. */
  readonly #open = new Map<string, number>();
  /** In the order of arrival. */
  readonly #waiting = new Set<{ adapter: string; admit: () => void }>();

  /** The number of `slots` follows the routing, so each request brings it. */
  async hold<T>(
    { adapter, slots }: { adapter: string; slots: number },
    signal: AbortSignal,
    work: () => Promise<T>,
  ): Promise<T> {
    signal.throwIfAborted();
    this.#count = slots;
    await new Promise<void>((resolve, reject) => {
      const waiter = { adapter, admit: resolve };
      this.#waiting.add(waiter);
      this.#admit();
      signal.addEventListener("abort", () => {
        if (this.#waiting.delete(waiter)) {
          reject(signal.reason);
          this.#admit();
        }
      });
    });
    try {
      return await work();
    } finally {
      const left = (this.#open.get(adapter) ?? 0) - 1;
      if (left > 0) {
        this.#open.set(adapter, left);
      } else {
        this.#open.delete(adapter);
      }
      this.#admit();
    }
  }

  /** For each adapter that waits for a slot, one of those that have had theirs longest gets no later request. */
  #admit(): void {
    const outside = new Set<string>();
    for (const waiter of this.#waiting) {
      const { adapter } = waiter;
      const place = [...this.#open.keys()].indexOf(adapter);
      if (place < 0 && this.#open.size >= this.#count) {
        outside.add(adapter);
      } else if (place < 0 || place >= outside.size) {
        this.#open.set(adapter, (this.#open.get(adapter) ?? 0) + 1);
        this.#waiting.delete(waiter);
        waiter.admit();
      }
    }
  }
}
