// The balanced method: multiplies each column by its factor, and gives each group a zero point and the better of two scales.
// The search runs on 16-bit integers, eight at a time. A vector of floats holds its candidates twice: a, b, a, b.

import {
  BF16,
  F16,
  bytesOf,
  decode,
  encode,
  infinityOf,
  F32,
  loadFour,
  storeBits,
} from "./formats";
import { writeInt4 } from "./int4";
import { peakOf } from "./peak";
import { INT4_MAGIC } from "./vectors";

/** Into how many steps each candidate cuts a group's range. The second has a sixteenth more, and so clips. More candidates gain little. */
const STEPS = f32x4(15, 15.9375, 15, 15.9375);
/** The search counts in 1,024ths of a step. */
const FRACTION_BITS = 10;
const HALF_STEP = i16x8.splat(512);
const UNITS_PER_RANGE: f32 = 15 * 1024;
/** Ranges are held within these, so that their sums and reciprocals are finite. */
const TINY: f32 = 1e-30;
const HUGE: f32 = 1e37;
/** Sixteen times this is still a finite f16. */
const LARGEST_F16_SCALE: f32 = 4000;
/** Each pass takes this many columns, so that the processor overlaps the groups' long chains of dependent steps. */
const BATCH: usize = 1024;
const BOUNDS_BYTES: usize = 32;

function everyLaneMax(values: v128): v128 {
  const two = f32x4.pmax(values, f32x4.shuffle(values, values, 2, 3, 0, 1));
  return f32x4.pmax(two, f32x4.shuffle(two, two, 1, 0, 3, 2));
}

/** The sums of two vectors of integers, as floats: a, b, a, b. */
function sumsOf(a: v128, b: v128): v128 {
  const first = f32x4.convert_i32x4_s(a);
  const second = f32x4.convert_i32x4_s(b);
  const halves = f32x4.add(
    f32x4.shuffle(first, second, 0, 4, 1, 5),
    f32x4.shuffle(first, second, 2, 6, 3, 7),
  );
  return f32x4.add(halves, f32x4.shuffle(halves, halves, 2, 3, 0, 1));
}

/** The nearest integers, which must be below 2^22. */
function integersOf(values: v128): v128 {
  return i32x4.sub(f32x4.add(values, INT4_MAGIC), INT4_MAGIC);
}

/** `raised` is half a step above the weights. `lowest` is the lowest code less the zero point. */
function codesOf(raised: v128, lowest: v128, highest: v128): v128 {
  const nearest = i16x8.shr_s(raised, FRACTION_BITS);
  return i16x8.min_s(i16x8.max_s(nearest, lowest), highest);
}

/** Writes a group's weights times their factors to `values`. Stores the group's highest value, and its lowest negated, at `bounds`. */
function rescale(
  format: i32,
  source: usize,
  factors: usize,
  values: usize,
  size: usize,
  bounds: usize,
): void {
  let high = f32x4.splat(TINY);
  let low = f32x4.splat(0);
  for (let at: usize = 0; at < 4 * size; at += 32) {
    const first = f32x4.mul(loadFour(format, source), v128.load(factors + at));
    const second = f32x4.mul(
      loadFour(format, source + 4 * bytesOf(format)),
      v128.load(factors + at, 16),
    );
    v128.store(values + at, first);
    v128.store(values + at, second, 16);
    high = f32x4.pmax(high, f32x4.pmax(first, second));
    low = f32x4.pmin(low, f32x4.pmin(first, second));
    source += 8 * bytesOf(format);
  }
  const huge = f32x4.splat(HUGE);
  v128.store(bounds, f32x4.pmin(everyLaneMax(high), huge));
  v128.store(bounds, f32x4.pmin(everyLaneMax(f32x4.neg(low)), huge), 16);
}

/**
 * Fits each candidate's scale by least squares, with each error weighted by its column's importance.
 * Replaces `bounds` with the scale and the zero point of the candidate that leaves the least error.
 */
function search(
  values: usize,
  importance: usize,
  size: usize,
  bounds: usize,
): void {
  const high = v128.load(bounds);
  const depth = v128.load(bounds, 16);
  const perRange = f32x4.div(f32x4.splat(1), f32x4.add(high, depth));
  const toUnits = f32x4.mul(perRange, f32x4.splat(UNITS_PER_RANGE));
  const offCenter = f32x4.mul(
    f32x4.mul(f32x4.sub(depth, high), perRange),
    STEPS,
  );
  const centered = integersOf(
    f32x4.mul(f32x4.sub(offCenter, f32x4.splat(1)), f32x4.splat(0.5)),
  );
  const zeroPoints = i32x4.min_s(
    i32x4.max_s(centered, i32x4.splat(-8)),
    i32x4.splat(7),
  );
  const lowest = i32x4.sub(i32x4.splat(-8), zeroPoints);
  const lowA = i16x8.shuffle(lowest, lowest, 0, 0, 0, 0, 0, 0, 0, 0);
  const lowB = i16x8.shuffle(lowest, lowest, 2, 2, 2, 2, 2, 2, 2, 2);
  const width = i16x8.splat(15);
  const highA = i16x8.add(lowA, width);
  const highB = i16x8.add(lowB, width);

  // The weighted sums of weight times code, and of code times code.
  let productA = i32x4.splat(0);
  let productB = productA;
  let squareA = productA;
  let squareB = productA;
  for (let at: usize = 0; at < 2 * size; at += 16) {
    const units = i16x8.narrow_i32x4_s(
      integersOf(f32x4.mul(v128.load(values + 2 * at), toUnits)),
      integersOf(f32x4.mul(v128.load(values + 2 * at, 16), toUnits)),
    );
    const weights = v128.load(importance + at);
    const more = i16x8.shr_s(units, 4);

    let raised = i16x8.add(units, HALF_STEP);
    let codes = codesOf(raised, lowA, highA);
    let weighted = i16x8.mul(codes, weights);
    productA = i32x4.add(productA, i32x4.dot_i16x8_s(weighted, units));
    squareA = i32x4.add(squareA, i32x4.dot_i16x8_s(weighted, codes));

    raised = i16x8.add(raised, more);
    codes = codesOf(raised, lowB, highB);
    weighted = i16x8.mul(codes, weights);
    productB = i32x4.add(productB, i32x4.dot_i16x8_s(weighted, units));
    squareB = i32x4.add(squareB, i32x4.dot_i16x8_s(weighted, codes));
  }

  const products = sumsOf(productA, productB);
  const squares = sumsOf(squareA, squareB);
  const fitted = f32x4.div(products, f32x4.pmax(squares, f32x4.splat(1)));
  const gains = f32x4.mul(fitted, products);
  const best = usize(
    4 * ctz(i32x4.bitmask(f32x4.eq(gains, everyLaneMax(gains)))),
  );
  v128.store(bounds, f32x4.div(fitted, toUnits));
  v128.store(bounds, zeroPoints, 16);
  store<f32>(bounds, load<f32>(bounds + best));
  store<i32>(bounds, load<i32>(bounds + best, 16), 16);
}

/** The bits of a scale, which is never zero, and gives finite weights. */
function scaleBitsOf(format: i32, scale: f32): u32 {
  const largest = format === F16 ? LARGEST_F16_SCALE : HUGE;
  return max(encode(format, min(max(scale, TINY), largest)), 1);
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
  const bounds = scratch + 4 * BATCH;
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
      for (let at: usize = 0, own = bounds; at < count; at += size) {
        const factors = setup + 4 * (first + at);
        rescale(
          format,
          source + at * bytes,
          factors,
          scratch + 4 * at,
          size,
          own,
        );
        own += BOUNDS_BYTES;
      }
      for (let at: usize = 0, own = bounds; at < count; at += size) {
        search(
          scratch + 4 * at,
          setup + 4 * columns + 2 * (first + at),
          size,
          own,
        );
        own += BOUNDS_BYTES;
      }
      for (let at: usize = 0, own = bounds; at < count; at += size) {
        const bits = scaleBitsOf(format, load<f32>(own) * rowFactor);
        const scale = f32x4.splat(decode(format, bits) / rowFactor);
        const zeroPoint = load<i32>(own, 16);
        const values = scratch + 4 * at;
        writeInt4(
          F32,
          values,
          values + 4 * size,
          scale,
          zeroPoint,
          codes + at / 2,
        );
        storeBits(format, scales, bits);
        store<i32>(
          word,
          load<i32>(word) | ((zeroPoint + 8) << (4 * i32(row & 7))),
        );
        own += BOUNDS_BYTES;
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
