import { DTYPE_BYTES } from "../checkpoint/dtypes.ts";
import type { FileReader } from "../checkpoint/source.ts";
import { type Run, runsOf } from "../checkpoint/update.ts";
import type { Span } from "../recipe/spans.ts";
import type { Range } from "./ranges.ts";

/** A layer's experts take turns with a few large runs, which should not be read for each of them. */
const CACHED_RUNS = 8;

/** The numbers of an adapter's runs, by their positions in its file. */
export type Factors = ReadonlyMap<number, Float32Array>;

/** Turns the run at the buffer's start into 32-bit floats, in place. */
export function widen(
  buffer: ArrayBuffer,
  { dtype }: Pick<Run, "dtype">,
): Float32Array {
  const values = new Float32Array(buffer);
  if (dtype === "F32") {
    return values;
  }
  const [halves, bits] = [new Uint16Array(buffer), new Uint32Array(buffer)];
  for (let index = bits.length - 1; index >= 0; index -= 1) {
    const half = halves[index] ?? 0;
    if (dtype === "BF16") {
      bits[index] = half << 16;
    } else {
      bits[index] = ((half << 16) >> 3) & 0x8fffe000;
      const isFinite = (half & 0x7c00) !== 0x7c00;
      values[index] = isFinite ? (values[index] ?? 0) * 2 ** 112 : Number.NaN;
    }
  }
  return values;
}

function runsIn(span: Span): Run[] {
  return span.action === "merge"
    ? [...(span.update ? runsOf(span.update) : []), ...runsIn(span.next)]
    : [];
}

interface Loaded {
  buffer: ArrayBuffer;
  values: Promise<Float32Array>;
  /** The slots whose ranges need it. */
  slots: Set<number>;
}

/**
 * Reads the factors that a range needs, and keeps only the latest. It reuses their buffers,
 * because the garbage collector would let them pile up.
 */
export class FactorReader {
  readonly #file: FileReader;
  /** By position, the most recently used last. */
  readonly #cache = new Map<number, Loaded>();
  readonly #spare: ArrayBuffer[] = [];

  constructor(file: FileReader) {
    this.#file = file;
  }

  #read(run: Run): Loaded {
    const size = run.length * DTYPE_BYTES.F32;
    const index = this.#spare.findIndex((each) => each.byteLength === size);
    const [buffer = new ArrayBuffer(size)] =
      index < 0 ? [] : this.#spare.splice(index, 1);
    const bytes = new Uint8Array(
      buffer,
      0,
      run.length * DTYPE_BYTES[run.dtype],
    );
    const values = this.#file
      .read(run.position, bytes)
      .then(() => widen(buffer, run));
    return { buffer, values, slots: new Set() };
  }

  #load(slot: number, run: Run): Promise<Float32Array> {
    const loaded = this.#cache.get(run.position) ?? this.#read(run);
    loaded.slots.add(slot);
    this.#cache.delete(run.position);
    this.#cache.set(run.position, loaded);
    for (const [position, old] of [...this.#cache].slice(0, -CACHED_RUNS)) {
      if (old.slots.size === 0) {
        this.#cache.delete(position);
        this.#spare.push(old.buffer);
      }
    }
    return loaded.values;
  }

  /** The factors last until the slot is used again. */
  async factorsFor(slot: number, { blocks }: Range): Promise<Factors> {
    this.#cache.forEach(({ slots }) => slots.delete(slot));
    const factors = new Map<number, Float32Array>();
    for (const { span } of blocks) {
      await Promise.all(
        runsIn(span).map(async (run) =>
          factors.set(run.position, await this.#load(slot, run)),
        ),
      );
    }
    return factors;
  }
}
