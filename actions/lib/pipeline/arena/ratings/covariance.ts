// With the information factored as L·Lᵀ, the variance of the difference between two strengths is
// the squared distance between their columns of L⁻¹. So the inverse itself is never needed.

import type { Information } from "./bradley-terry.ts";

/** Four vectors are solved together, so that each entry of L is loaded once for all of them. */
type Block = [Float64Array, Float64Array, Float64Array, Float64Array];
const BLOCK = 4;
const NONE = new Float64Array();

/** The lower triangle by rows, filled up to whole blocks with the identity. */
function triangleOf({ a, b, weights, diagonal }: Information): Float64Array[] {
  const length = Math.ceil(diagonal.length / BLOCK) * BLOCK;
  const rows = Array.from({ length }, (_, row) =>
    new Float64Array(row + 1).fill(diagonal[row] ?? 1, row),
  );
  for (let pair = 0; pair < a.length; pair += 1) {
    const one = a[pair] ?? 0;
    const other = b[pair] ?? 0;
    const row = rows[Math.max(one, other)] ?? NONE;
    row[Math.min(one, other)] = -(weights[pair] ?? 0);
  }
  return rows;
}

interface Corner {
  row: number;
  upper: Float64Array;
  lower: Float64Array;
}

/** Solves two entries of a vector, given what the earlier entries add to their rows. */
function finish(
  vector: Float64Array,
  { row, upper, lower }: Corner,
  upperSum: number,
  lowerSum: number,
): void {
  const solved = ((vector[row] ?? 0) - upperSum) / (upper[row] ?? 1);
  const rest = (vector[row + 1] ?? 0) - lowerSum - solved * (lower[row] ?? 0);
  vector[row] = solved;
  vector[row + 1] = rest / (lower[row + 1] ?? 1);
}

/** Solves L·x = v in place, two entries at a time, for vectors that are zero before `start`. */
function substitute(
  rows: readonly Float64Array[],
  [first, second, third, fourth]: Block,
  start: number,
  end: number,
): void {
  for (let row = start; row < end; row += 2) {
    const upper = rows[row] ?? NONE;
    const lower = rows[row + 1] ?? NONE;
    let upperFirst = 0;
    let upperSecond = 0;
    let upperThird = 0;
    let upperFourth = 0;
    let lowerFirst = 0;
    let lowerSecond = 0;
    let lowerThird = 0;
    let lowerFourth = 0;
    for (let column = start; column < row; column += 1) {
      const ofUpper = upper[column] ?? 0;
      const ofLower = lower[column] ?? 0;
      const ofFirst = first[column] ?? 0;
      const ofSecond = second[column] ?? 0;
      const ofThird = third[column] ?? 0;
      const ofFourth = fourth[column] ?? 0;
      upperFirst += ofUpper * ofFirst;
      upperSecond += ofUpper * ofSecond;
      upperThird += ofUpper * ofThird;
      upperFourth += ofUpper * ofFourth;
      lowerFirst += ofLower * ofFirst;
      lowerSecond += ofLower * ofSecond;
      lowerThird += ofLower * ofThird;
      lowerFourth += ofLower * ofFourth;
    }
    const corner = { row, upper, lower };
    finish(first, corner, upperFirst, lowerFirst);
    finish(second, corner, upperSecond, lowerSecond);
    finish(third, corner, upperThird, lowerThird);
    finish(fourth, corner, upperFourth, lowerFourth);
  }
}

function blockOf(vectorAt: (index: number) => Float64Array): Block {
  return [vectorAt(0), vectorAt(1), vectorAt(2), vectorAt(3)];
}

/** Cholesky's factorization, in place. */
function factor(rows: readonly Float64Array[]): void {
  for (let start = 0; start < rows.length; start += BLOCK) {
    const block = blockOf((index) => rows[start + index] ?? NONE);
    substitute(rows, block, 0, start);
    for (const row of block) {
      for (let column = start; column < row.length; column += 1) {
        const earlier = rows[column] ?? NONE;
        let rest = row[column] ?? 0;
        for (let index = 0; index < column; index += 1) {
          rest -= (row[index] ?? 0) * (earlier[index] ?? 0);
        }
        row[column] =
          row === earlier ? Math.sqrt(rest) : rest / (earlier[column] ?? 1);
      }
    }
  }
}

/** Takes time cubic in the number of models. Each answer then takes linear time. */
export function differenceVariances(
  information: Information,
): (one: number, other: number) => number {
  const rows = triangleOf(information);
  const size = rows.length;
  factor(rows);
  const columns: Float64Array[] = [];
  for (let start = 0; start < size; start += BLOCK) {
    const block = blockOf((index) =>
      new Float64Array(size).fill(1, start + index, start + index + 1),
    );
    substitute(rows, block, start, size);
    columns.push(...block);
  }
  return (one, other) => {
    const ofOne = columns[one] ?? NONE;
    const ofOther = columns[other] ?? NONE;
    let variance = 0;
    for (let index = Math.min(one, other); index < size; index += 1) {
      const gap = (ofOne[index] ?? 0) - (ofOther[index] ?? 0);
      variance += gap * gap;
    }
    return variance;
  };
}
