import { MIB, roundUp } from "#base/units.ts";
import { DTYPE_BYTES } from "../checkpoint/safetensors.ts";
import type { Piece, Span } from "../recipe/plan.ts";
import type { KernelCall } from "./kernel-calls.ts";

/** Large enough to amortize messages between threads, small enough to stay in the CPU cache. */
const BLOCK_BYTES = 4 * MIB;
/** The kernels read and write whole vectors, which may reach past a row's end. */
const SLACK_BYTES = 64;

/** A unit of work that fits one slot (a shared buffer). Offsets count from the slot's start, where the input is. */
export interface Block {
  tensor: string;
  inputBytes: number;
  slotBytes: number;
  call?: KernelCall;
  /** The parts of the slot to write once the call has run. */
  outputs: { offset: number; length: number; position: number }[];
  literal?: Piece;
}

function* plainBlocks(
  span: Exclude<Span, { action: "quantize" }>,
): Generator<Block> {
  for (let done = 0; done < span.bytes; done += BLOCK_BYTES) {
    const length = Math.min(BLOCK_BYTES, span.bytes - done);
    const block = { tensor: span.name, inputBytes: length, slotBytes: length };
    if (span.action === "replace") {
      yield {
        ...block,
        outputs: [],
        literal: done === 0 ? span.piece : undefined,
      };
    } else {
      yield {
        ...block,
        call: span.mustBeFinite && {
          kernel: "check",
          dtype: span.mustBeFinite,
          bytes: length,
        },
        outputs: [{ offset: 0, length, position: span.position + done }],
      };
    }
  }
}

/** Splits a matrix only between rows of tiles, because a scale is computed from its whole tile. */
function* matrixBlocks(
  span: Extract<Span, { action: "quantize" }>,
): Generator<Block> {
  const { dtype, columns, tile, codeBits } = span.matrix;
  const rowBytes = columns * DTYPE_BYTES[dtype];
  const codeBytesOf = (rows: number): number => (rows * columns * codeBits) / 8;
  const scaleBytesOf = (rows: number): number =>
    Math.ceil(rows / tile.rows) *
    Math.ceil(columns / tile.columns) *
    DTYPE_BYTES[dtype];
  const rowsPerBlock =
    tile.rows * Math.max(1, Math.floor(BLOCK_BYTES / (tile.rows * rowBytes)));

  for (let done = 0; done < span.matrix.rows; done += rowsPerBlock) {
    const rows = Math.min(rowsPerBlock, span.matrix.rows - done);
    const codes = roundUp(rows * rowBytes + SLACK_BYTES, SLACK_BYTES);
    const scales = roundUp(
      codes + codeBytesOf(rows) + SLACK_BYTES,
      SLACK_BYTES,
    );
    yield {
      tensor: span.name,
      inputBytes: rows * rowBytes,
      slotBytes: scales + scaleBytesOf(rows),
      call: {
        kernel: "quantize",
        matrix: { ...span.matrix, rows },
        codes,
        scales,
      },
      outputs: [
        {
          offset: codes,
          length: codeBytesOf(rows),
          position: span.codesPosition + codeBytesOf(done),
        },
        {
          offset: scales,
          length: scaleBytesOf(rows),
          position: span.scalesPosition + scaleBytesOf(done),
        },
      ],
      literal: done === 0 ? span.shape : undefined,
    };
  }
}

/** The blocks of a span, in the source's order. The first is the largest. */
export function blocksOf(span: Span): Generator<Block> {
  return span.action === "quantize" ? matrixBlocks(span) : plainBlocks(span);
}
