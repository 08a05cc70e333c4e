const KEY_WORDS = 2;
const ENTRY_WORDS = KEY_WORDS + 3;
const FIRST_CAPACITY = 64;
const LARGEST_LOAD = 0.7;

/**
 * Three counters for each key of two unsigned 32-bit words, of which the first is never 0.
 * A Map would take an object for each of millions of entries, and ends at 2^24 of them.
 */
export class CounterTable {
  #size = 0;
  #capacity = FIRST_CAPACITY;
  #words = new Uint32Array(FIRST_CAPACITY * ENTRY_WORDS);

  /** The place of a key's first counter; the others follow it. It holds until the next call. */
  placeOf(high: number, low: number): number {
    if (this.#size > LARGEST_LOAD * this.#capacity) {
      this.#grow();
    }
    const start = this.#find(high, low);
    if (this.#words[start] === 0) {
      this.#words[start] = high;
      this.#words[start + 1] = low;
      this.#size += 1;
    }
    return start + KEY_WORDS;
  }

  get(place: number): number {
    return this.#words[place] ?? 0;
  }

  set(place: number, count: number): void {
    this.#words[place] = count;
  }

  #find(high: number, low: number): number {
    const mask = this.#capacity - 1;
    const hash = Math.imul(Math.imul(high, 0x85ebca6b) ^ low, 0x9e3779b1);
    // Slots keep the order of the hashes, so growing writes memory from front to back.
    for (let slot = hash >>> Math.clz32(mask); ; slot = (slot + 1) & mask) {
      const start = slot * ENTRY_WORDS;
      const found = this.get(start);
      if (found === 0 || (found === high && this.get(start + 1) === low)) {
        return start;
      }
    }
  }

  #grow(): void {
    const old = this.#words;
    this.#capacity *= 2;
    this.#words = new Uint32Array(this.#capacity * ENTRY_WORDS);
    for (let from = 0; from < old.length; from += ENTRY_WORDS) {
      const high = old[from] ?? 0;
      if (high !== 0) {
        const to = this.#find(high, old[from + 1] ?? 0);
        for (let word = 0; word < ENTRY_WORDS; word += 1) {
          this.#words[to + word] = old[from + word] ?? 0;
        }
      }
    }
  }
}
