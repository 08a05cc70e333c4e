import { BF16, bytesOf, loadEightScaledBf16, loadScaled } from "./formats";
import {
  BF16_MAGNITUDE,
  BF16_SUBNORMAL_START,
  BF16_SUBNORMAL_WIDTH,
  BF16_TO_FP8_BIAS,
  F32_EXPONENT,
  F32_MAGNITUDE,
  FP8_CODE_BIAS,
  FP8_EXTRA_BITS,
  FP8_LARGEST_CODE,
  FP8_SIGN,
  FP8_SMALLEST_NORMAL,
} from "./vectors";

export const FP8_LARGEST: f32 = 448;

/**
 * Rounds four absolute values to fp8 (e4m3) bit patterns, which are not yet clamped to its range.
 *
 * Adding 2^20 times a value's power of two makes the hardware round it to three mantissa
 * bits, half to even, and leaves the count of e4m3 steps in the low bits of the sum.
 */
function codesOf(values: v128): v128 {
  const exponents = i32x4.max_s(
    v128.and(values, F32_EXPONENT),
    FP8_SMALLEST_NORMAL,
  );
  const magic = i32x4.add(exponents, FP8_EXTRA_BITS);
  const steps = i32x4.sub(
    f32x4.add(v128.and(values, F32_MAGNITUDE), magic),
    magic,
  );
  return i32x4.add(steps, i32x4.shr_u(exponents, 20));
}

/** Packs two vectors of four fp8 values into one vector of eight 16-bit lanes. */
function narrowCodes(low: v128, high: v128): v128 {
  const biased = i16x8.narrow_i32x4_s(codesOf(low), codesOf(high));
  return i16x8.sub(biased, FP8_CODE_BIAS);
}

/** Gives sixteen fp8 values the signs of their source weights. Signed saturation keeps each sign, even of minus zero. */
function withSigns(
  lowCodes: v128,
  highCodes: v128,
  lowValues: v128,
  highValues: v128,
): v128 {
  const codes = i8x16.narrow_i16x8_u(lowCodes, highCodes);
  const signs = v128.and(i8x16.narrow_i16x8_s(lowValues, highValues), FP8_SIGN);
  return v128.or(i8x16.min_u(codes, FP8_LARGEST_CODE), signs);
}

function encodeSixteen(format: i32, address: usize, scale: v128): v128 {
  const four: usize = 4 * bytesOf(format);
  const first = loadScaled(format, address, scale);
  const second = loadScaled(format, address + four, scale);
  const third = loadScaled(format, address + 2 * four, scale);
  const fourth = loadScaled(format, address + 3 * four, scale);
  return withSigns(
    narrowCodes(first, second),
    narrowCodes(third, fourth),
    i16x8.narrow_i32x4_s(first, second),
    i16x8.narrow_i32x4_s(third, fourth),
  );
}

/** Rounds eight absolute bf16 values to fp8. Valid only if each result is a normal number or zero. */
function normalCodesOf(magnitudes: v128): v128 {
  const odd = i16x8.shr_u(i16x8.shl(magnitudes, 11), 15);
  return i16x8.shr_u(
    i16x8.sub_sat_u(i16x8.add(magnitudes, odd), BF16_TO_FP8_BIAS),
    4,
  );
}

/**
 * A bf16 is an e4m3 with more bits, so eight at a time are rounded by a shift. That does not
 * hold for subnormal codes, about one weight in ten thousand, which use `encodeSixteen`.
 */
function encodeSixteenBf16(address: usize, scale: v128): v128 {
  const low = loadEightScaledBf16(address, scale);
  const high = loadEightScaledBf16(address + 16, scale);
  const lowMagnitudes = v128.and(low, BF16_MAGNITUDE);
  const highMagnitudes = v128.and(high, BF16_MAGNITUDE);
  // Magnitudes below the subnormal range wrap around to large numbers.
  const lowest = i16x8.min_u(
    i16x8.sub(lowMagnitudes, BF16_SUBNORMAL_START),
    i16x8.sub(highMagnitudes, BF16_SUBNORMAL_START),
  );
  if (v128.any_true(i16x8.sub_sat_u(BF16_SUBNORMAL_WIDTH, lowest))) {
    return encodeSixteen(BF16, address, scale);
  }
  return withSigns(
    normalCodesOf(lowMagnitudes),
    normalCodesOf(highMagnitudes),
    low,
    high,
  );
}

/** Quantizes weights to fp8, sixteen at a time, so it may write up to fifteen bytes past the last value. */
export function writeFp8(
  format: i32,
  start: usize,
  end: usize,
  scale: v128,
  output: usize,
): void {
  let target = output;
  for (let address = start; address < end; address += bytesOf(format) * 16) {
    v128.store(
      target,
      format === BF16
        ? encodeSixteenBf16(address, scale)
        : encodeSixteen(format, address, scale),
    );
    target += 16;
  }
}
