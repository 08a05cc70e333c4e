// The vector constants of the inner loops.

export const BF16_HALF_STEP = i32x4.splat(0x00008000);
export const BF16_KEPT_BITS = i32x4.splat(0xffff0000);
export const F16_HALF_STEP = i32x4.splat(0x00001000);
export const F16_KEPT_BITS = i32x4.splat(0xffffe000);
/** The bits that an f16 occupies once it is sign-extended and shifted into an f32. */
export const F16_SIGN_AND_MAGNITUDE = i32x4.splat(0x8fffe000);
/** 2^112: the difference between the exponent biases of f16 and f32. */
export const F16_REBIAS = i32x4.splat((127 + 112) << 23);

export const F32_EXPONENT = i32x4.splat(0x7f800000);
export const F32_MAGNITUDE = i32x4.splat(0x7fffffff);

/** 2^-6, below which e4m3 values are evenly spaced. */
export const FP8_SMALLEST_NORMAL = i32x4.splat((127 - 6) << 23);
/** Multiplies by 2^20 when added: an f32 has 20 more mantissa bits than an e4m3. */
export const FP8_EXTRA_BITS = i32x4.splat(20 << 23);
export const FP8_CODE_BIAS = i16x8.splat((127 - 6) << 3);
export const FP8_LARGEST_CODE = i8x16.splat(0x7e);
export const FP8_SIGN = i8x16.splat(-0x80);

export const BF16_MAGNITUDE = i16x8.splat(0x7fff);
/** The bf16 magnitudes from 2^-10 up to 2^-6 round to subnormal e4m3 values. */
export const BF16_SUBNORMAL_START = i16x8.splat((127 - 10) << 7);
export const BF16_SUBNORMAL_WIDTH = i16x8.splat(4 << 7);
/** Subtracted from a bf16 before the shift to fp8: the difference of the exponent biases, less just under half an fp8 step for rounding. */
export const BF16_TO_FP8_BIAS = i16x8.splat(((127 - 7) << 7) - 7);

/** 1.5 × 2^23. Adding it rounds to a whole number, half to even, in the sum's low bits. */
export const INT4_MAGIC = i32x4.splat(0x4b400000);
/** Subtracting this from a sum with INT4_MAGIC leaves the rounded number plus 8. */
export const INT4_CODE_BIAS = i32x4.splat(0x4b400000 - 8);
export const INT4_LARGEST_CODE = i8x16.splat(15);
export const LOW_BYTES = i16x8.splat(0x00ff);
