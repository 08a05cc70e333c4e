// A key's limit on its requests or its tokens, which refills evenly over a minute.

import type { ServerResponse } from "node:http";
import { MINUTE_MS } from "#base/units.ts";
import { HttpError } from "./http-error.ts";

export class Allowance {
  /** For each minute. Undefined is no limit. */
  limit: number | undefined;
  readonly #unit: "requests" | "tokens";
  #spent = 0;
  #countedMs = 0;

  constructor(unit: "requests" | "tokens") {
    this.#unit = unit;
  }

  /** A reply's tokens are known only at its end, so this may go past the limit. The key then waits until that is made up. */
  spend(amount: number): void {
    const now = performance.now();
    const refilled = ((now - this.#countedMs) / MINUTE_MS) * (this.limit ?? 0);
    this.#spent = this.limit ? Math.max(0, this.#spent - refilled) + amount : 0;
    this.#countedMs = now;
  }

  /** Spends `amount` and sets OpenAI's headers. Throws if nothing was left. */
  admit(amount: number, key: string, response: ServerResponse): void {
    const { limit } = this;
    if (limit === undefined) {
      return;
    }
    this.spend(0);
    const lacking = this.#spent + 1 - limit;
    this.#spent += lacking > 0 ? 0 : amount;
    const unit = this.#unit;
    const secondsFor = (count: number): number =>
      Math.ceil((60 * count) / limit);
    response
      .setHeader(`x-ratelimit-limit-${unit}`, limit)
      .setHeader(
        `x-ratelimit-remaining-${unit}`,
        Math.max(0, Math.floor(limit - this.#spent)),
      )
      .setHeader(`x-ratelimit-reset-${unit}`, `${secondsFor(this.#spent)}s`);
    if (lacking > 0) {
      const seconds = secondsFor(lacking);
      throw new HttpError(
        429,
        `The key ${key} has used its ${limit} ${unit} a minute.`,
        `Wait ${seconds} s, or raise its ${unit}_per_minute in paddock.yaml.`,
        {
          headers: { "retry-after": String(seconds) },
          code: "rate_limit_exceeded",
          type: unit,
        },
      );
    }
  }
}
