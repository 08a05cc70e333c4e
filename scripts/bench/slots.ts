import { setTimeout as sleep } from "node:timers/promises";
import pLimit, { type LimitFunction } from "p-limit";
import { seededRandom } from "#base/statistics.ts";

/** A stand-in server's slots. Each request holds one for 0.5 to 1.5 times the mean. */
export class Slots {
  busyMs = 0;
  readonly #limit: LimitFunction;
  readonly #meanMs: number;
  readonly #random: () => number;

  constructor(count: number, meanMs: number, seed: string) {
    this.#limit = pLimit(count);
    this.#meanMs = meanMs;
    this.#random = seededRandom(seed);
  }

  answer(text: string): Promise<string> {
    return this.#limit(async () => {
      const start = performance.now();
      await sleep(this.#meanMs * (0.5 + this.#random()));
      this.busyMs += performance.now() - start;
      return text;
    });
  }
}
