import { F32, bytesOf, loadBits } from "./formats";

function larger(format: i32, a: v128, b: v128): v128 {
  return format === F32 ? i32x4.max_u(a, b) : i16x8.max_u(a, b);
}

/** Loads sixteen bytes of weights and shifts out the sign bits, so that integer order is the order of absolute values. */
function loadUnsigned(format: i32, address: usize): v128 {
  const values = v128.load(address);
  return format === F32 ? i32x4.add(values, values) : i16x8.add(values, values);
}

function largestLane(format: i32, lanes: v128): u32 {
  const two = larger(format, lanes, i32x4.shuffle(lanes, lanes, 2, 3, 0, 1));
  const one = larger(format, two, i32x4.shuffle(two, two, 1, 0, 3, 2));
  if (format === F32) return i32x4.extract_lane(one, 0);
  return i16x8.extract_lane_u(i16x8.max_u(one, i32x4.shr_u(one, 16)), 0);
}

/** The bits of the largest magnitude among the values from `start` up to `end`. */
export function peakOf(format: i32, start: usize, end: usize): u32 {
  let lanes = i32x4.splat(0);
  let address = start;
  for (; address + 64 <= end; address += 64) {
    const first = larger(
      format,
      loadUnsigned(format, address),
      loadUnsigned(format, address + 16),
    );
    const second = larger(
      format,
      loadUnsigned(format, address + 32),
      loadUnsigned(format, address + 48),
    );
    lanes = larger(format, lanes, larger(format, first, second));
  }
  let peak = largestLane(format, lanes) >> 1;
  const magnitudeMask: u32 = format === F32 ? 0x7fffffff : 0x7fff;
  for (; address < end; address += bytesOf(format)) {
    peak = max(peak, loadBits(format, address) & magnitudeMask);
  }
  return peak;
}
