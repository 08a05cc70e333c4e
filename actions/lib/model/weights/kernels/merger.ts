import { roundUp } from "#base/units.ts";
import { DTYPE_BYTES, type FloatDtype } from "../checkpoint/dtypes.ts";
import type {
  Factor,
  LowRankUpdate,
  RowsUpdate,
  Run,
} from "../checkpoint/update.ts";
import type { MergeSpan } from "../recipe/spans.ts";
import type { Factors } from "./factors.ts";
import { FORMATS, type MergeKernels } from "./kernel-calls.ts";

/** Must match TILE_BYTES in wasm/merge.ts. */
const TILE = 16;
/** The rows that are multiplied together, while a tile is in the fastest cache. */
const BAND = 8;
const PAGE_BYTES = 65_536;

/** Some rows of a span's matrix, and where their results go. */
export interface Rows {
  first: number;
  count: number;
  source: number;
  target: number;
}

function valuesOf(factors: Factors, run: Run): Float32Array {
  const values = factors.get(run.position);
  if (values === undefined) {
    throw new RangeError(`The factor at ${run.position} has not been read`);
  }
  return values;
}

/** Lays a factor out as the kernel reads it: all the rows of one tile of columns, then those of the next. */
function layOutTiles(
  tiles: Float32Array,
  values: Float32Array,
  { right, rank }: LowRankUpdate,
  columns: number,
): void {
  const { offset, rowStep, columnStep } = right;
  for (let tile = 0; tile < columns; tile += TILE) {
    const width = Math.min(TILE, columns - tile);
    for (let row = 0; row < rank; row += 1) {
      const to = tile * rank + row * TILE;
      const from = offset + row * rowStep + tile * columnStep;
      for (let column = 0; column < width; column += 1) {
        tiles[to + column] = values[from + column * columnStep] ?? 0;
      }
    }
  }
}

function copyRows(
  target: Float32Array,
  values: Float32Array,
  { offset, rowStep, columnStep }: Factor,
  { first, columns }: { first: number; columns: number },
): void {
  for (let index = 0; index < target.length; index += 1) {
    const row = first + Math.floor(index / columns);
    const column = index % columns;
    target[index] = values[offset + row * rowStep + column * columnStep] ?? 0;
  }
}

/** Applies an adapter's updates. It works in memory past `start`, which it grows as needed. */
export class Merger {
  readonly #memory: WebAssembly.Memory;
  readonly #kernels: MergeKernels;
  readonly #start: number;
  /** The factor whose tiles are in memory. A matrix takes many ranges, which all need the same. */
  #laidOut: { values: Float32Array; layout: string } | undefined;

  constructor(memory: WebAssembly.Memory, kernels: MergeKernels) {
    this.#memory = memory;
    this.#kernels = kernels;
    this.#start = memory.buffer.byteLength;
  }

  /** The working memory, for a new use. */
  #floats(length: number): Float32Array {
    this.#laidOut = undefined;
    const missing = this.#start + 4 * length - this.#memory.buffer.byteLength;
    if (missing > 0) {
      this.#memory.grow(Math.ceil(missing / PAGE_BYTES));
    }
    return new Float32Array(this.#memory.buffer, this.#start, length);
  }

  #add(
    { from, to, columns }: MergeSpan,
    update: LowRankUpdate | undefined,
    rows: Rows,
    factors: Factors,
  ): void {
    const { multiplyRows, addWeights, lengthOfRow, storeRow } = this.#kernels;
    const {
      rank = 0,
      scale = 1,
      roundsProduct = false,
      left,
      magnitudes,
    } = update ?? {};
    const width = roundUp(columns + 1, TILE);
    const laidOut = this.#laidOut;
    const floats = this.#floats((BAND + rank) * width + BAND * rank);
    const band = floats.byteOffset;
    const tiles = floats.subarray(BAND * width, (BAND + rank) * width);
    const leftRows = floats.subarray((BAND + rank) * width).fill(1);
    if (update) {
      const values = valuesOf(factors, update.right.run);
      const layout = JSON.stringify([update.right, rank, columns]);
      if (laidOut?.values !== values || laidOut.layout !== layout) {
        layOutTiles(tiles, values, update, columns);
      }
      this.#laidOut = { values, layout };
    }
    for (let index = 0; index < rows.count; index += 1) {
      if (index % BAND === 0) {
        const count = Math.min(BAND, rows.count - index);
        if (left) {
          const target = leftRows.subarray(0, count * rank);
          copyRows(target, valuesOf(factors, left.run), left, {
            first: rows.first + index,
            columns: rank,
          });
        }
        multiplyRows(
          band,
          width,
          roundUp(count, 2),
          leftRows.byteOffset,
          tiles.byteOffset,
          rank,
        );
      }
      const row = band + 4 * width * (index % BAND);
      const source = rows.source + index * columns * DTYPE_BYTES[from];
      const target = rows.target + index * columns * DTYPE_BYTES[to];
      addWeights(
        row,
        columns,
        FORMATS[from],
        source,
        scale,
        Number(roundsProduct),
      );
      const magnitude =
        magnitudes && valuesOf(factors, magnitudes)[rows.first + index];
      const factor =
        magnitude === undefined ? 1 : magnitude / lengthOfRow(row, columns);
      storeRow(row, columns, FORMATS[to], target, factor);
    }
  }

  #replace(
    { to, columns }: MergeSpan,
    update: RowsUpdate,
    rows: Rows,
    factors: Factors,
  ): void {
    const values = valuesOf(factors, update.values);
    const row = this.#floats(roundUp(columns + 1, TILE));
    for (const [entry, number] of update.rows.entries()) {
      const index = number - rows.first;
      if (index >= 0 && index < rows.count) {
        row.set(values.subarray(entry * columns, (entry + 1) * columns));
        const target = rows.target + index * columns * DTYPE_BYTES[to];
        this.#kernels.storeRow(row.byteOffset, columns, FORMATS[to], target, 1);
      }
    }
  }

  /** The values as `dtype` stores them. */
  round(values: Float32Array, dtype: FloatDtype): Uint8Array {
    const row = this.#floats(roundUp(values.length + 1, TILE));
    row.set(values);
    const { buffer, byteOffset } = row;
    this.#kernels.storeRow(
      byteOffset,
      values.length,
      FORMATS[dtype],
      byteOffset,
      1,
    );
    return new Uint8Array(
      buffer,
      byteOffset,
      values.length * DTYPE_BYTES[dtype],
    ).slice();
  }

  merge(span: MergeSpan, rows: Rows, factors: Factors): void {
    const { update } = span;
    this.#add(span, update?.kind === "add" ? update : undefined, rows, factors);
    if (update?.kind === "rows") {
      this.#replace(span, update, rows, factors);
    }
  }
}
