// Cuts a source file into ranges that each fit one slot: a buffer with a range's bytes, followed by what they become.

import { sum, sumBy } from "es-toolkit";
import { roundUp } from "#base/units.ts";
import { DTYPE_BYTES } from "../checkpoint/dtypes.ts";
import type { Balance } from "./balance.ts";
import { ZERO_POINT_ROWS } from "../recipe/compressed-tensors.ts";
import type { Matrix, Span } from "../recipe/spans.ts";

/** The kernels read and write whole vectors, which may reach past a row's end. */
const SLACK_BYTES = 64;
/** The slack and the padding before each of a block's outputs, of which there are at most five. */
const BLOCK_OVERHEAD = 10 * SLACK_BYTES;
/** A multiple of every element's size. */
const PLAIN_UNIT_BYTES = 8;

/** A piece of one span. `offset` counts from the span's start. */
export interface Block {
  span: Span;
  offset: number;
  length: number;
}

export interface Range {
  start: number;
  length: number;
  /** They cover the range, in order. */
  blocks: Block[];
  /** What the balanced method does to their tensors, by name. */
  balances?: ReadonlyMap<string, Balance | undefined>;
}

/** The sizes of a matrix's first rows. */
export function sizesOf(
  { dtype, columns, tile, codeBits, hasZeroPoints }: Matrix,
  rows: number,
): Record<"source" | "codes" | "scales" | "zeroPoints" | "setup", number> {
  const across = Math.ceil(columns / tile.columns);
  return {
    source: rows * columns * DTYPE_BYTES[dtype],
    codes: (rows * columns * codeBits) / 8,
    scales: Math.ceil(rows / tile.rows) * across * DTYPE_BYTES[dtype],
    zeroPoints: hasZeroPoints
      ? Math.ceil(rows / ZERO_POINT_ROWS) * across * DTYPE_BYTES.I32
      : 0,
    setup: hasZeroPoints ? 6 * columns + 4 * rows : 0,
  };
}

/** Where in a slot the next output may start, if the slot is used up to `end`. */
export function nextOutput(end: number): number {
  return roundUp(end + SLACK_BYTES, SLACK_BYTES);
}

interface Unit {
  length: number;
  slotBytes: number;
  /** What a block takes once, however many units it has. */
  overhead: number;
}

/** The smallest block. A matrix is split only between rows of tiles, and between words of zero points. */
function unitOf(span: Span): Unit {
  if (span.action === "merge") {
    const next = unitOf(span.next);
    const rowBytes = span.columns * DTYPE_BYTES[span.to];
    const rows = Math.ceil(next.length / rowBytes);
    const length = rows * span.columns * DTYPE_BYTES[span.from];
    const merged = rows * rowBytes + 2 * SLACK_BYTES;
    return {
      ...next,
      length,
      slotBytes: length + merged + next.slotBytes - next.length,
    };
  }
  const overhead = BLOCK_OVERHEAD;
  if (span.action === "transpose") {
    const outputs = sumBy(span.parts, (part) => {
      const unit = unitOf(part);
      return (
        Math.ceil(part.bytes / unit.length) * unit.slotBytes + unit.overhead
      );
    });
    return { length: span.bytes, slotBytes: span.bytes + outputs, overhead };
  }
  if (span.action !== "quantize") {
    return { length: PLAIN_UNIT_BYTES, slotBytes: PLAIN_UNIT_BYTES, overhead };
  }
  const { matrix } = span;
  const band = matrix.hasZeroPoints ? ZERO_POINT_ROWS : matrix.tile.rows;
  const sizes = sizesOf(matrix, Math.min(matrix.rows, band));
  const { setup } = sizesOf(matrix, 0);
  return {
    length: sizes.source,
    slotBytes: sum(Object.values(sizes)) - setup,
    overhead: overhead + setup,
  };
}

export function smallestSlotFor(span: Span): number {
  const { slotBytes, overhead } = unitOf(span);
  return slotBytes + overhead;
}

/** `slotBytes` must be at least `smallestSlotFor` each span. */
export function* rangesOf(
  spans: readonly Span[],
  slotBytes: number,
): Generator<Range, undefined> {
  let range: Range = { start: 0, length: 0, blocks: [] };
  let free = slotBytes;
  for (const span of spans) {
    const unit = unitOf(span);
    for (let offset = 0; offset < span.bytes;) {
      if (free < smallestSlotFor(span)) {
        yield range;
        range = { start: range.start + range.length, length: 0, blocks: [] };
        free = slotBytes;
      }
      const units = Math.min(
        Math.floor((free - unit.overhead) / unit.slotBytes),
        Math.ceil((span.bytes - offset) / unit.length),
      );
      const length = Math.min(units * unit.length, span.bytes - offset);
      range.blocks.push({ span, offset, length });
      range.length += length;
      offset += length;
      free -= units * unit.slotBytes + unit.overhead;
    }
  }
  if (range.length > 0) {
    yield range;
  }
}
