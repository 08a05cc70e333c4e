import { readFileSync } from "node:fs";
import { crc32 } from "node:zlib";
import { assetPath } from "#base/assets.ts";
import { InputError } from "#base/errors.ts";
import { KIB } from "#base/units.ts";
import { DTYPE_BYTES, type FloatDtype } from "../checkpoint/dtypes.ts";
import { type Balance, USUAL_IMPORTANCE } from "./balance.ts";
import type { Matrix, Piece } from "../recipe/spans.ts";
import type { Factors } from "./factors.ts";
import {
  FORMATS,
  type KernelCall,
  type Kernels,
  instantiateKernels,
} from "./kernel-calls.ts";
import { Merger } from "./merger.ts";
import { type Block, type Range, nextOutput, sizesOf } from "./ranges.ts";

const PAGE_BYTES = 64 * KIB;
/** Must match maximumMemory in wasm/asconfig.json. */
const MAX_PAGES = 32_768;

interface Work {
  /** Returns the address of room for an output. */
  reserve: (length: number) => number;
  fileName: string;
  factors: Factors;
  balances: Range["balances"];
  hasChanged: boolean;
}

export interface CheckedPiece extends Piece {
  crc32: number;
}

/** A range and its output, in a slot. */
export interface Converted {
  input: Uint8Array;
  pieces: CheckedPiece[];
  /** An adapter has changed a weight in the range. */
  hasChanged: boolean;
}

/** One worker's slots, and the kernels that work in them. Other threads can read the slots. */
export class Slots {
  readonly #memory: WebAssembly.Memory;
  readonly #kernels: Kernels;
  readonly #merger: Merger;
  readonly #slotBytes: number;

  constructor(count: number, slotBytes: number) {
    const pages = 1 + Math.ceil((count * slotBytes) / PAGE_BYTES);
    this.#slotBytes = slotBytes;
    this.#memory = new WebAssembly.Memory({
      initial: pages,
      maximum: MAX_PAGES,
      shared: true,
    });
    this.#kernels = instantiateKernels({
      module: new WebAssembly.Module(readFileSync(assetPath("kernels.wasm"))),
      memory: this.#memory,
      scratch: 0,
    });
    this.#merger = new Merger(this.#memory, this.#kernels);
  }

  /** Where a range's bytes go. */
  inputOf(slot: number, { length }: Range): Uint8Array {
    const address = PAGE_BYTES + slot * this.#slotBytes;
    return new Uint8Array(this.#memory.buffer, address, length);
  }

  /** Bytes in a slot need no copy for their CRC-32. */
  crc32(bytes: Uint8Array): number {
    return bytes.buffer === this.#memory.buffer
      ? this.#kernels.crc32(bytes.byteOffset, bytes.length)
      : crc32(bytes);
  }

  round(values: Float32Array, dtype: FloatDtype): Uint8Array {
    return this.#merger.round(values, dtype);
  }

  /** Turns the range in `input` into pieces of the output file. They last until the slot is used again. */
  convert(
    input: Uint8Array,
    range: Range,
    fileName: string,
    factors: Factors = new Map(),
  ): Converted {
    let end = input.byteOffset + input.length;
    const reserve = (length: number): number => {
      const start = nextOutput(end);
      end = start + length;
      return start;
    };
    const { blocks, balances } = range;
    const work = { reserve, fileName, factors, balances, hasChanged: false };
    const pieces = this.#convertAll(blocks, input.byteOffset, work).map(
      ({ position, bytes }) => ({ position, bytes, crc32: this.crc32(bytes) }),
    );
    return { input, pieces, hasChanged: work.hasChanged };
  }

  /** Lays out what the balanced kernel needs for a matrix's rows from `first` on. */
  #setUp(
    address: number,
    { rows, columns }: Matrix,
    first: number,
    balance: Balance = {},
  ): void {
    const { buffer } = this.#memory;
    const put = (
      target: Float32Array | Int16Array,
      values: ArrayLike<number> | undefined,
      otherwise: number,
    ): void => (values ? target.set(values) : void target.fill(otherwise));
    put(new Float32Array(buffer, address, columns), balance.columns, 1);
    put(
      new Int16Array(buffer, address + 4 * columns, columns),
      balance.importance,
      USUAL_IMPORTANCE,
    );
    put(
      new Float32Array(buffer, address + 6 * columns, rows),
      balance.rows?.subarray(first, first + rows),
      1,
    );
  }

  /** Converts blocks that follow each other from `start` on. */
  #convertAll(blocks: readonly Block[], start: number, work: Work): Piece[] {
    let end = start;
    return blocks.flatMap((block) => {
      end += block.length;
      return this.#convertBlock(block, end - block.length, work);
    });
  }

  #convertBlock(
    { span, offset, length }: Block,
    address: number,
    work: Work,
  ): Piece[] {
    const { reserve } = work;
    const balance = work.balances?.get(span.name);
    const pieceAt = (start: number, size: number, position: number): Piece => ({
      position,
      bytes: new Uint8Array(this.#memory.buffer, start, size),
    });
    const run = (call: KernelCall): void => {
      if (!this.#kernels.run(call, address)) {
        throw new InputError(
          `${span.name} in ${work.fileName} holds a NaN or an infinity.`,
          {
            fix: "Training diverged or a conversion overflowed. Submit an earlier or a fresh checkpoint.",
          },
        );
      }
    };
    switch (span.action) {
      case "replace":
        return span.piece && offset === 0 ? [span.piece] : [];
      case "copy": {
        if (span.mustBeFinite) {
          run({ kernel: "check", dtype: span.mustBeFinite, bytes: length });
        }
        const piece = pieceAt(address, length, span.position + offset);
        const bytes = balance?.bytes?.subarray(offset, offset + length);
        return [bytes ? { ...piece, bytes } : piece];
      }
      case "merge": {
        const rowBytes = span.columns * DTYPE_BYTES[span.from];
        const growth = DTYPE_BYTES[span.to] / DTYPE_BYTES[span.from];
        // The input stays as it is, because it has yet to be hashed.
        const target = reserve(length * growth);
        const rows = { first: offset / rowBytes, count: length / rowBytes };
        this.#merger.merge(
          span,
          { ...rows, source: address, target },
          work.factors,
        );
        const bytesAt = (start: number): Uint8Array =>
          pieceAt(start, length, 0).bytes;
        work.hasChanged ||=
          span.update !== undefined &&
          Buffer.compare(bytesAt(address), bytesAt(target)) !== 0;
        const next = {
          span: span.next,
          offset: offset * growth,
          length: length * growth,
        };
        return this.#convertBlock(next, target, work);
      }
      case "transpose": {
        const target = reserve(length);
        this.#kernels.transpose(
          FORMATS[span.dtype],
          address,
          span.rows,
          span.columns,
          target,
        );
        const parts = span.parts.map((part) => ({
          span: part,
          offset: 0,
          length: part.bytes,
        }));
        return this.#convertAll(parts, target, work);
      }
      case "quantize": {
        const rowBytes = sizesOf(span.matrix, 1).source;
        const matrix = { ...span.matrix, rows: length / rowBytes };
        const before = sizesOf(matrix, offset / rowBytes);
        const own = sizesOf(matrix, matrix.rows);
        const [codes, scales] = [reserve(own.codes), reserve(own.scales)];
        const pieces = [
          pieceAt(codes, own.codes, span.codesPosition + before.codes),
          pieceAt(scales, own.scales, span.scalesPosition + before.scales),
          ...(span.shape && offset === 0 ? [span.shape] : []),
        ];
        if (span.zeroPointsPosition === undefined) {
          run({ kernel: "quantize", matrix, codes, scales });
          return pieces;
        }
        const [zeroPoints, setup] = [
          reserve(own.zeroPoints),
          reserve(own.setup),
        ];
        this.#setUp(setup, matrix, offset / rowBytes, balance);
        run({ kernel: "balanced", matrix, codes, scales, zeroPoints, setup });
        const position = span.zeroPointsPosition + before.zeroPoints;
        return [...pieces, pieceAt(zeroPoints, own.zeroPoints, position)];
      }
    }
  }
}
