const POLYNOMIAL = 0xedb88320;
/** The polynomial 1. CRC-32 keeps the lowest power in the highest bit. */
const ONE = 0x80000000;

function multiply(a: number, b: number): number {
  let product = 0;
  let shifted = b;
  for (let bit = ONE; bit !== 0; bit >>>= 1) {
    if (a & bit) {
      product ^= shifted;
    }
    shifted = (shifted >>> 1) ^ (shifted & 1 ? POLYNOMIAL : 0);
  }
  return product >>> 0;
}

/** A piece's contribution to the file's CRC, given that `bytes` more bytes follow the piece. */
function advance(checksum: number, bytes: number): number {
  let result = checksum;
  let power = ONE >>> 8;
  for (let rest = bytes; rest > 0; rest = Math.floor(rest / 2)) {
    if (rest % 2 === 1) {
      result = multiply(result, power);
    }
    power = multiply(power, power);
  }
  return result;
}

/** Combines the CRC-32s of a file's pieces, in any order, into the file's. This works because CRC is linear. */
export class FileChecksum {
  readonly #size: number;
  #value = 0;

  constructor(size: number) {
    this.#size = size;
  }

  add(position: number, length: number, checksum: number): void {
    this.#value ^= advance(checksum, this.#size - position - length);
  }

  get hex(): string {
    return (this.#value >>> 0).toString(16).padStart(8, "0");
  }
}
