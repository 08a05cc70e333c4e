// The balanced method: multiplies each column by its factor, and gives each group a zero point and a fitted scale.

import {
  BF16,
  F16,
  bytesOf,
  encode,
  infinityOf,
  loadFour,
  storeBits,
} from "./formats";
import { peakOf } from "./peak";
import { INT4_MAGIC, LOW_BYTES } from "./vectors";

/** A group's range is cut into a few more steps than its codes span. Trying several counts would lower the error by only 3%. */
const STEPS: f32 = 15.3;
/** Weights are rounded and fitted as 16-bit integers, in 1,024ths of a step. */
const FRACTION_BITS = 10;
const UNITS_PER_STEP: f32 = 1024;
const HALF_STEP = i16x8.splat(512);
/** Ranges are held within these, so that their sums and reciprocals are finite. */
const TINY: f32 = 1e-30;
const HUGE: f32 = 1e37;
/** Sixteen times this is still a finite f16. */
const LARGEST_F16_SCALE: f32 = 4000;
/** Each pass takes this many columns, so that the processor overlaps the groups' long chains of dependent steps. */
const BATCH: usize = 1024;

function largestOf(values: v128): f32 {
  const two = f32x4.pmax(values, f32x4.shuffle(values, values, 2, 3, 0, 1));
  const one = f32x4.pmax(two, f32x4.shuffle(two, two, 1, 0, 3, 2));
  return f32x4.extract_lane(f32x4.pmin(one, f32x4.splat(HUGE)), 0);
}

function sumOf(integers: v128): f32 {
  const four = f32x4.convert_i32x4_s(integers);
  const two = f32x4.add(four, f32x4.shuffle(four, four, 2, 3, 0, 1));
  return f32x4.extract_lane(two, 0) + f32x4.extract_lane(two, 1);
}

function rescaleFour(
  format: i32,
  source: usize,
  factors: usize,
  values: usize,
  at: usize,
): v128 {
  const four = f32x4.mul(
    loadFour(format, source + at * bytesOf(format)),
    v128.load(factors + 4 * at),
  );
  v128.store(values + 4 * at, four);
  return four;
}

/** Writes a group's weights times their factors to `values`, and at `grid` its units for each 1 and its zero point. */
function rescale(
  format: i32,
  source: usize,
  factors: usize,
  values: usize,
  size: usize,
  grid: usize,
): void {
  let high = f32x4.splat(TINY);
  let low = f32x4.splat(0);
  for (const end = values + 4 * size; values < end; values += 64) {
    const a = rescaleFour(format, source, factors, values, 0);
    const b = rescaleFour(format, source, factors, values, 4);
    const c = rescaleFour(format, source, factors, values, 8);
    const d = rescaleFour(format, source, factors, values, 12);
    high = f32x4.pmax(high, f32x4.pmax(f32x4.pmax(a, b), f32x4.pmax(c, d)));
    low = f32x4.pmin(low, f32x4.pmin(f32x4.pmin(a, b), f32x4.pmin(c, d)));
    source += 16 * bytesOf(format);
    factors += 64;
  }
  const height = largestOf(high);
  const depth = largestOf(f32x4.neg(low));
  const steps = STEPS / (height + depth);
  const centered = i32(nearest<f32>(((depth - height) * steps - 1) / 2));
  store<f32>(grid, steps * UNITS_PER_STEP);
  store<i32>(grid, min(max(centered, -8), 7), 4);
}

function eightUnits(values: usize, toUnits: v128): v128 {
  const first = f32x4.add(f32x4.mul(v128.load(values), toUnits), INT4_MAGIC);
  const second = f32x4.add(
    f32x4.mul(v128.load(values, 16), toUnits),
    INT4_MAGIC,
  );
  return i16x8.narrow_i32x4_s(
    i32x4.sub(first, INT4_MAGIC),
    i32x4.sub(second, INT4_MAGIC),
  );
}

function nearestSteps(units: v128, lowest: v128, highest: v128): v128 {
  const steps = i16x8.shr_s(i16x8.add(units, HALF_STEP), FRACTION_BITS);
  return i16x8.min_s(i16x8.max_s(steps, lowest), highest);
}

/** Writes a group's codes. Returns the scale that fits them best, with each squared error weighted by its column's importance. */
function writeCodes(
  values: usize,
  importance: usize,
  size: usize,
  grid: usize,
  codes: usize,
): f32 {
  const toUnits = v128.load32_splat(grid);
  const zeroPoint = load<i32>(grid, 4);
  const lowest = i16x8.splat(i16(-8 - zeroPoint));
  const highest = i16x8.splat(i16(7 - zeroPoint));
  const bias = i8x16.splat(i8(8 + zeroPoint));
  let products = i32x4.splat(0);
  let squares = products;
  for (const end = values + 4 * size; values < end; values += 64) {
    const firstUnits = eightUnits(values, toUnits);
    const first = nearestSteps(firstUnits, lowest, highest);
    const firstWeighted = i16x8.mul(first, v128.load(importance));
    products = i32x4.add(
      products,
      i32x4.dot_i16x8_s(firstWeighted, firstUnits),
    );
    squares = i32x4.add(squares, i32x4.dot_i16x8_s(firstWeighted, first));

    const secondUnits = eightUnits(values + 32, toUnits);
    const second = nearestSteps(secondUnits, lowest, highest);
    const secondWeighted = i16x8.mul(second, v128.load(importance, 16));
    products = i32x4.add(
      products,
      i32x4.dot_i16x8_s(secondWeighted, secondUnits),
    );
    squares = i32x4.add(squares, i32x4.dot_i16x8_s(secondWeighted, second));

    const bytes = i8x16.add(i8x16.narrow_i16x8_s(first, second), bias);
    const pairs = v128.and(v128.or(bytes, i16x8.shr_u(bytes, 4)), LOW_BYTES);
    v128.store64_lane(codes, i8x16.narrow_i16x8_u(pairs, pairs), 0);
    importance += 32;
    codes += 8;
  }
  return sumOf(products) / (sumOf(squares) + TINY) / load<f32>(grid);
}

/** The bits of a scale, which is never zero, and gives finite weights. */
function scaleBitsOf(format: i32, scale: f32): u32 {
  const largest = format === F16 ? LARGEST_F16_SCALE : HUGE;
  const bounded = scale > largest ? largest : scale > TINY ? scale : TINY;
  return max(encode(format, bounded), 1);
}

/** `setup` holds an f32 factor for each column, an importance from 1 to 255 for each as an i16, and an f32 factor for each row. */
function quantizeAs(
  format: i32,
  source: usize,
  rows: usize,
  columns: usize,
  size: usize,
  setup: usize,
  codes: usize,
  scales: usize,
  zeroPoints: usize,
  scratch: usize,
): bool {
  const bytes = bytesOf(format);
  const groups = columns / size;
  const grids = scratch + 4 * BATCH;
  memory.fill(zeroPoints, 0, 4 * groups * ((rows + 7) >> 3));
  for (let row: usize = 0; row < rows; row += 1) {
    const rowFactor = load<f32>(setup + 6 * columns + 4 * row);
    let word = zeroPoints + 4 * groups * (row >> 3);
    for (let first: usize = 0; first < columns; first += BATCH) {
      const count = min(BATCH, columns - first);
      if (
        peakOf(format, source, source + count * bytes) >= infinityOf(format)
      ) {
        return false;
      }
      for (let at: usize = 0, grid = grids; at < count; at += size, grid += 8) {
        const factors = setup + 4 * (first + at);
        rescale(
          format,
          source + at * bytes,
          factors,
          scratch + 4 * at,
          size,
          grid,
        );
      }
      for (let at: usize = 0, grid = grids; at < count; at += size, grid += 8) {
        const importance = setup + 4 * columns + 2 * (first + at);
        const scale = writeCodes(
          scratch + 4 * at,
          importance,
          size,
          grid,
          codes + at / 2,
        );
        storeBits(format, scales, scaleBitsOf(format, scale * rowFactor));
        const nibble = (load<i32>(grid, 4) + 8) << (4 * i32(row & 7));
        store<i32>(word, load<i32>(word) | nibble);
        scales += bytes;
        word += 4;
      }
      source += count * bytes;
      codes += count / 2;
    }
  }
  return true;
}

/** Quantizes rows in groups of `size`. The first row must be the first of a word of zero points. Returns false at a NaN or an infinity. */
export function quantizeBalanced(
  format: i32,
  source: usize,
  rows: usize,
  columns: usize,
  size: usize,
  setup: usize,
  codes: usize,
  scales: usize,
  zeroPoints: usize,
  scratch: usize,
): bool {
  // The usual format gets loops without branches.
  return format === BF16
    ? quantizeAs(
        BF16,
        source,
        rows,
        columns,
        size,
        setup,
        codes,
        scales,
        zeroPoints,
        scratch,
      )
    : quantizeAs(
        format,
        source,
        rows,
        columns,
        size,
        setup,
        codes,
        scales,
        zeroPoints,
        scratch,
      );
}
