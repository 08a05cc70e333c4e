import { bytesOf, loadScaled } from "./formats";
import {
  INT4_CODE_BIAS,
  INT4_LARGEST_CODE,
  INT4_MAGIC,
  LOW_BYTES,
} from "./vectors";

/** Half the width of [-8, 7]. compressed-tensors scales a group's largest magnitude to this value. */
export const INT4_HALF_RANGE: f32 = 7.5;

function fourCodes(format: i32, address: usize, scale: v128): v128 {
  const sums = f32x4.add(loadScaled(format, address, scale), INT4_MAGIC);
  return i32x4.sub(sums, INT4_CODE_BIAS);
}

/**
 * Quantizes sixteen weights to 4 bits each, and packs each two neighbours into a byte, the first in
 * the low bits. Returns the eight bytes, each zero-extended to a 16-bit lane.
 */
function eightPairs(format: i32, address: usize, scale: v128): v128 {
  const four: usize = 4 * bytesOf(format);
  const low = i16x8.narrow_i32x4_s(
    fourCodes(format, address, scale),
    fourCodes(format, address + four, scale),
  );
  const high = i16x8.narrow_i32x4_s(
    fourCodes(format, address + 2 * four, scale),
    fourCodes(format, address + 3 * four, scale),
  );
  const codes = i8x16.min_u(i8x16.narrow_i16x8_u(low, high), INT4_LARGEST_CODE);
  return v128.and(v128.or(codes, i16x8.shr_u(codes, 4)), LOW_BYTES);
}

/** Quantizes the weights from `start` up to `end` to 4 bits each. Their count must be a multiple of 32. */
export function writeInt4(
  format: i32,
  start: usize,
  end: usize,
  scale: v128,
  output: usize,
): void {
  const sixteen: usize = 16 * bytesOf(format);
  let target = output;
  for (let address = start; address < end; address += 2 * sixteen) {
    const packed = i8x16.narrow_i16x8_u(
      eightPairs(format, address, scale),
      eightPairs(format, address + sixteen, scale),
    );
    v128.store(target, packed);
    target += 16;
  }
}
