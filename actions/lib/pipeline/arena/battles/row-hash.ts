import { jsonOf } from "./rows.ts";

const NUMBER = /^[+-]?\d+([.,]\d+)?(e[+-]?\d+)?$/i;
const BOOLEAN = /^(true|false)$/i;
const TIME =
  /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?$/;
const ZONE = /(Z|[+-]\d\d:?\d\d)$/;

const FLOAT = new Float64Array(1);
const FLOAT_WORDS = new Uint16Array(FLOAT.buffer);

/** One form for a value that JSON, CSV and spreadsheets each write in their own way. */
export function canonical(cell: unknown): string | number {
  if (typeof cell === "number") {
    return cell;
  }
  if (typeof cell !== "string") {
    return cell === null || cell === undefined ? "" : jsonOf(cell);
  }
  const text = cell.trim();
  if (TIME.test(text)) {
    return Date.parse(ZONE.test(text) ? text : `${text}Z`) || text;
  }
  if (NUMBER.test(text)) {
    return Number(text.replace(",", "."));
  }
  return BOOLEAN.test(text) ? text.toLowerCase() : text;
}

/** Much quicker to make than a number's digits. */
function textOfBits(value: number): string {
  FLOAT[0] = value;
  return String.fromCharCode(
    FLOAT_WORDS[0] ?? 0,
    FLOAT_WORDS[1] ?? 0,
    FLOAT_WORDS[2] ?? 0,
    FLOAT_WORDS[3] ?? 0,
  );
}

function stir(word: number, factor: number): number {
  const product = Math.imul(word, factor);
  return product ^ (product >>> 15);
}

/** A 64-bit hash of named values, in which neither their order nor empty ones count. */
export class RowHash {
  high = 0;
  low = 0;
  #cellHigh = 0;
  #cellLow = 0;

  clear(): this {
    this.high = 0;
    this.low = 0;
    return this;
  }

  add(name: string, value: string | number): this {
    if (value !== "") {
      this.#cellHigh = 1;
      this.#cellLow = 2;
      this.#absorb(name);
      this.#absorb(typeof value === "string" ? value : textOfBits(value));
      this.high = (this.high + this.#cellHigh) | 0;
      this.low = (this.low + this.#cellLow) | 0;
    }
    return this;
  }

  #absorb(text: string): void {
    let high = this.#cellHigh;
    let low = this.#cellLow;
    for (let index = 0; index < text.length; index += 1) {
      const code = text.charCodeAt(index);
      high = stir(high ^ code, 0x9e3779b1);
      low = stir(low ^ code, 0x85ebca6b);
    }
    this.#cellHigh = stir(
      high + stir(low ^ text.length, 0xc2b2ae35),
      0x27d4eb2f,
    );
    this.#cellLow = stir(low + this.#cellHigh, 0x165667b1);
  }
}
