// The three source formats: bf16, f16 and f32. Every function takes the format as an argument. The build
// inlines them all, so each kernel is compiled once per format, without the branches.

import {
  BF16_HALF_STEP,
  BF16_KEPT_BITS,
  F16_HALF_STEP,
  F16_KEPT_BITS,
  F16_REBIAS,
  F16_SIGN_AND_MAGNITUDE,
} from "./vectors";

export const BF16: i32 = 0;
export const F16: i32 = 1;
export const F32: i32 = 2;

const F16_SMALLEST_NORMAL: f32 = 6.103515625e-5;
// Subnormal f16 values are whole multiples of 2^-24.
const F16_SUBNORMALS_PER_UNIT: f32 = 16777216;

export function bytesOf(format: i32): usize {
  return format === F32 ? 4 : 2;
}

/** The bits of infinity. Magnitudes compare like integers, and every NaN is larger than this. */
export function infinityOf(format: i32): u32 {
  if (format === BF16) return 0x7f80;
  return format === F16 ? 0x7c00 : 0x7f800000;
}

/** The bits of the machine epsilon: 2^-7, 2^-10 and 2^-23. */
export function epsilonOf(format: i32): u32 {
  if (format === BF16) return 0x3c00;
  return format === F16 ? 0x1400 : 0x34000000;
}

/** How many low bits of an f32 the format lacks. */
export function droppedBitsOf(format: i32): i32 {
  if (format === BF16) return 16;
  return format === F16 ? 13 : 0;
}

export function loadBits(format: i32, address: usize): u32 {
  return format === F32 ? load<u32>(address) : u32(load<u16>(address));
}

export function storeBits(format: i32, address: usize, bits: u32): void {
  if (format === F32) store<u32>(address, bits);
  else store<u16>(address, bits);
}

/** Converts the bits of a finite, non-negative value in the source format to an f32. */
export function decode(format: i32, bits: u32): f32 {
  const value = reinterpret<f32>(bits << droppedBitsOf(format));
  return format === F16 ? value * f32x4.extract_lane(F16_REBIAS, 0) : value;
}

/** Converts a non-negative f32 within the source format's range to that format's bits, rounding half to even. */
export function encode(format: i32, value: f32): u32 {
  const bits = reinterpret<u32>(value);
  if (format === F32) return bits;
  if (format === F16 && value < F16_SMALLEST_NORMAL) {
    return u32(nearest<f32>(value * F16_SUBNORMALS_PER_UNIT));
  }
  const dropped = droppedBitsOf(format);
  const odd = (bits >> dropped) & 1;
  const rounded = (bits + (1 << (dropped - 1)) - 1 + odd) >> dropped;
  return format === F16 ? rounded - (112 << 10) : rounded;
}

/** Loads four finite weights, and converts them exactly to f32. */
export function loadFour(format: i32, address: usize): v128 {
  if (format === F32) return v128.load(address);
  if (format === BF16) return i32x4.shl(v128.load16x4_u(address), 16);
  const shifted = i32x4.shl(v128.load16x4_s(address), 13);
  return f32x4.mul(v128.and(shifted, F16_SIGN_AND_MAGNITUDE), F16_REBIAS);
}

/**
 * Four values divided by the scale and rounded to the format's precision, as torch does.
 *
 * Rounding half up is enough. A tie would need a dividend with more significant bits than
 * the format has, and no quotient comes close enough to one for f32 to round onto it.
 */
export function loadScaled(format: i32, address: usize, scale: v128): v128 {
  const quotients = f32x4.div(loadFour(format, address), scale);
  if (format === F32) return quotients;
  const raised = i32x4.add(
    quotients,
    format === BF16 ? BF16_HALF_STEP : F16_HALF_STEP,
  );
  return v128.and(raised, format === BF16 ? BF16_KEPT_BITS : F16_KEPT_BITS);
}

/** As `loadScaled`, for eight bf16 values, which stay in 16-bit lanes. */
export function loadEightScaledBf16(address: usize, scale: v128): v128 {
  const values = v128.load(address);
  const even = f32x4.div(i32x4.shl(values, 16), scale);
  const odd = f32x4.div(v128.and(values, BF16_KEPT_BITS), scale);
  return v128.or(
    i32x4.shr_u(i32x4.add(even, BF16_HALF_STEP), 16),
    v128.and(i32x4.add(odd, BF16_HALF_STEP), BF16_KEPT_BITS),
  );
}
