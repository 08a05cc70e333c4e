// Turns a fold's samples into factors. An input is likely to be large where training has left the columns of v, up, o or down small,
// or where its norm amplifies it. An error in such a column costs most, and scaling the column up makes that error smaller.

import { clamp } from "es-toolkit";
import type { FloatDtype } from "../checkpoint/dtypes.ts";
import type { FoldPlan, Sample } from "../recipe/spans.ts";
import { widen } from "./factors.ts";

/** A column counts as at most this many times smaller, or larger, than the mean one. */
const MAX_RATIO = 16;
/** The importance of a column whose input has the usual size after rescaling. The kernel takes 1 to 255. */
export const USUAL_IMPORTANCE = 16;
const MAX_IMPORTANCE = 255;

/** What becomes of one tensor. Threads share the arrays. */
export interface Balance {
  /** What a matrix's columns and rows are multiplied by. Default: 1. */
  columns?: Float32Array;
  rows?: Float32Array;
  /** How much an error in each column counts. */
  importance?: Int16Array;
  /** The new bytes of a norm or a bias. */
  bytes?: Uint8Array;
}

export interface Sampled {
  /** A vector's values, or for each column of a matrix, the sum of the roots of its sampled magnitudes. */
  totalsOf: (sample: Sample) => Float64Array;
  round: (values: Float32Array, dtype: FloatDtype) => Uint8Array;
}

function sharedFloats(values: ArrayLike<number>): Float32Array {
  const shared = new Float32Array(new SharedArrayBuffer(4 * values.length));
  shared.set(values);
  return shared;
}

function bounded(ratio: number): number {
  return clamp(Number.isNaN(ratio) ? 1 : ratio, 1 / MAX_RATIO, MAX_RATIO);
}

/** Each value's magnitude, relative to the mean one. */
function ratiosOf(values: Float64Array): Float64Array {
  const usual =
    values.reduce((sum, value) => sum + Math.abs(value), 0) / values.length;
  return values.map((value) => bounded(Math.abs(value) / usual));
}

/** Each column's relative size. Roots keep one huge weight from making its column look large. */
function sizesIn(matrix: Sample, { totalsOf }: Sampled): Float64Array {
  return ratiosOf(totalsOf(matrix).map((total) => total * total));
}

function columnsOf(factors: Float64Array, inputs: Float64Array): Balance {
  const importance = new Int16Array(new SharedArrayBuffer(2 * inputs.length));
  for (const [column, input] of inputs.entries()) {
    const rescaled = input / (factors[column] ?? 1);
    const weight = USUAL_IMPORTANCE * rescaled * rescaled;
    importance[column] = clamp(Math.round(weight), 1, MAX_IMPORTANCE);
  }
  return { columns: sharedFloats(factors), importance };
}

/**
 * Divides a vector by the factors, and returns those that undo this exactly once it is rounded.
 * A value that would overflow, or lose most of its digits, stays as it is.
 */
function divide(
  vector: Sample,
  offset: number,
  wanted: Float64Array,
  { totalsOf, round }: Sampled,
): { bytes: Uint8Array; factors: Float64Array } {
  const old = totalsOf(vector);
  const divided = Float32Array.from(
    old,
    (value, index) => (value + offset) / (wanted[index] ?? 1) - offset,
  );
  const buffer = new ArrayBuffer(divided.byteLength);
  new Uint8Array(buffer).set(round(divided, vector.dtype));
  const rounded = widen(buffer, vector);
  const factors = wanted.map((factor, index) => {
    const [before = 0, after = 0] = [old[index], rounded[index]];
    const exact =
      before + offset === 0 ? factor : (before + offset) / (after + offset);
    const isClose = exact > factor / 2 && exact < factor * 2;
    rounded[index] = isClose ? after : before;
    return isClose ? exact : 1;
  });
  return { bytes: round(rounded, vector.dtype), factors };
}

/** The factors of the output's columns, and the rows of values and their bias that undo them. */
function balanceOutput(
  { values, bias, valueRows, headSize }: FoldPlan,
  output: Sample,
  sampled: Sampled,
): Record<"output" | "values" | "bias", Balance> {
  const sizes = sizesIn(output, sampled);
  const inputs = sizes.map((size) => 1 / size);
  const [rows = 0] = values.shape;
  const heads = inputs.length / valueRows;
  const rowOf = (column: number): number =>
    rows -
    valueRows +
    Math.floor(column / headSize / heads) * headSize +
    (column % headSize);
  const magnitudes = new Float64Array(rows);
  for (const [column, size] of sizes.entries()) {
    magnitudes[rowOf(column)] = (magnitudes[rowOf(column)] ?? 0) + size / heads;
  }
  const wanted = magnitudes.map((magnitude) => 1 / (magnitude || 1));
  const { bytes, factors } = bias
    ? divide(bias, 0, wanted, sampled)
    : { bytes: undefined, factors: wanted };
  return {
    output: columnsOf(
      inputs.map((_, column) => factors[rowOf(column)] ?? 1),
      inputs,
    ),
    values: { rows: sharedFloats(factors.map((factor) => 1 / factor)) },
    bias: { bytes },
  };
}

/** By the names of the fold's tensors. */
export function balancesOf(
  fold: FoldPlan,
  sampled: Sampled,
): Map<string, Balance> {
  const { kind, norm, normOffset, readers, values, bias, output } = fold;
  const sizes = sizesIn(values, sampled);
  const gains = ratiosOf(
    sampled.totalsOf(norm).map((weight) => weight + normOffset),
  );
  const inputs = sizes.map((size, column) =>
    bounded(Math.max(1, gains[column] ?? 1) / size),
  );
  // The error is least at the root of a column's input over its size. Attention's factors also serve q and k, whose columns are even.
  const wanted = inputs.map((input, column) =>
    Math.sqrt(input / (kind === "mlp" ? (sizes[column] ?? 1) : 1)),
  );
  const { bytes, factors } = divide(norm, normOffset, wanted, sampled);
  const reader = columnsOf(factors, inputs);
  const balances = new Map(readers.map((name) => [name, reader]));
  balances.set(norm.name, { bytes });
  if (output) {
    const after = balanceOutput(fold, output, sampled);
    balances.set(output.name, after.output);
    balances.set(values.name, { ...reader, ...after.values });
    if (bias) {
      balances.set(bias.name, after.bias);
    }
  }
  return balances;
}
