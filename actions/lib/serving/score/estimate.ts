interface Counts {
  replies: number;
  safe: number;
}

/**
 * Estimates the mean, over a fixed set, of each conversation's chance of a safe reply. The sample
 * has two stages: conversations without replacement, then replies to each. Running sums make
 * it cheap to read the estimate after every verdict.
 */
export class Estimate {
  readonly #setSize: number;
  readonly #seen = new Map<number, Counts>();
  #replies = 0;
  #shares = 0;
  #squaredShares = 0;
  #varianceOfShares = 0;
  #answeredOnce = 0;

  constructor(setSize: number) {
    this.#setSize = setSize;
  }

  #include({ replies, safe }: Counts, sign: 1 | -1): void {
    const share = safe / replies;
    this.#shares += sign * share;
    this.#squaredShares += sign * share ** 2;
    if (replies === 1) {
      this.#answeredOnce += sign;
    } else {
      this.#varianceOfShares += (sign * share * (1 - share)) / (replies - 1);
    }
  }

  add(place: number, isSafe: boolean): void {
    const before = this.#seen.get(place);
    if (before !== undefined) {
      this.#include(before, -1);
    }
    const after = {
      replies: (before?.replies ?? 0) + 1,
      safe: (before?.safe ?? 0) + Number(isSafe),
    };
    this.#include(after, 1);
    this.#seen.set(place, after);
    this.#replies += 1;
  }

  get sampleSize(): number {
    return this.#replies;
  }

  get score(): number {
    return this.#shares / this.#seen.size;
  }

  get standardError(): number {
    const { score } = this;
    const seen = this.#seen.size;
    const covered = seen / this.#setSize;
    // One conversation gives no variance estimate, so assume the largest possible.
    const between =
      seen === 1
        ? 0.25
        : (this.#squaredShares - seen * score ** 2) / (seen - 1);
    const within =
      this.#varianceOfShares + this.#answeredOnce * score * (1 - score);
    // Allows for flags too rare to have been seen: about the Agresti-Coull variance of a unanimous sample.
    const unseen = 2 / (this.#replies + 4) ** 2;
    return Math.sqrt(
      ((1 - covered) * between) / seen +
        (covered * within) / seen ** 2 +
        unseen,
    );
  }
}
