import { readFileSync } from "node:fs";
import { crc32 } from "node:zlib";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { seededRandom } from "#base/statistics.ts";
import { instantiateKernels } from "#model/weights/kernels/kernel-calls.ts";
import { FileChecksum } from "#model/weights/store/file-checksum.ts";
import {
  FORMATS,
  type ReferenceMatrix,
  SOURCE_FORMATS,
  type SourceFormat,
  fromBits,
  largestBits,
  packBits,
  powerOfTwo,
  referenceQuantize,
  toBits,
} from "../../../support/floats.ts";

const SEEDED = { seed: 1, numRuns: 60 };
const [CODES, SCALES] = [1 << 20, 2 << 20];
const memory = new WebAssembly.Memory({
  initial: 48,
  maximum: 48,
  shared: true,
});
const module = new WebAssembly.Module(readFileSync("dist/kernels.wasm"));
const { run: runKernel, crc32: kernelCrc32 } = instantiateKernels({
  module,
  memory,
  scratch: SCALES,
});
const bytes = Buffer.from(memory.buffer);

/** Fills the memory beyond the matrix with NaN, to catch a kernel that uses values past the end. */
function quantize(matrix: ReferenceMatrix, bits: number[]) {
  bytes.fill(0xff).set(packBits(matrix.dtype, bits));
  return runKernel(
    { kernel: "quantize", matrix, codes: CODES, scales: SCALES },
    0,
  );
}

function differences(matrix: ReferenceMatrix, bits: number[]) {
  const { codes, scales } = referenceQuantize(matrix, bits);
  const isFinite = quantize(matrix, bits);
  return {
    isFinite,
    scales: scales.filter((byte, index) => byte !== bytes[SCALES + index])
      .length,
    codes: codes.filter((byte, index) => byte !== bytes[CODES + index]).length,
  };
}
const NONE = { isFinite: true, scales: 0, codes: 0 };

function matrices(dtype: SourceFormat): fc.Arbitrary<ReferenceMatrix> {
  const upTo = (max: number) => fc.integer({ min: 1, max });
  return fc.oneof(
    fc.tuple(upTo(5), upTo(300)).map(([rows, columns]) => ({
      dtype,
      rows,
      columns,
      tile: { rows: 1, columns },
      codeBits: 8 as const,
    })),
    fc.tuple(upTo(140), upTo(270)).map(([rows, columns]) => ({
      dtype,
      rows,
      columns,
      tile: { rows: 128, columns: 128 },
      codeBits: 8 as const,
    })),
    fc
      .tuple(upTo(5), upTo(4), fc.constantFrom(32, 64, 128))
      .map(([rows, groups, size]) => ({
        dtype,
        rows,
        columns: groups * size,
        tile: { rows: 1, columns: size },
        codeBits: 4 as const,
      })),
  );
}

/** Values of both signs whose magnitudes lie within some octaves below a peak. */
function valuesBelow(
  dtype: SourceFormat,
  count: number,
  { peak, octaves }: { peak: number; octaves: number },
) {
  const random = seededRandom(String(peak));
  const signBit = powerOfTwo(8 * FORMATS[dtype].bytes - 1);
  const spread = Math.min(
    peak + 1,
    octaves * powerOfTwo(FORMATS[dtype].mantissaBits),
  );
  return Array.from(
    { length: count },
    () => peak - Math.floor(random() * spread) + (random() < 0.5 ? signBit : 0),
  );
}

test("the reference implementation matches published values", () => {
  expect(
    [448, 1, 2 ** -6, 2 ** -9, 2 ** -10, -0].map((value) =>
      toBits("E4M3", value),
    ),
  ).toEqual([0x7e, 0x38, 0x08, 0x01, 0x00, 0x80]);
  expect(fromBits("F16", largestBits("F16"))).toBe(65_504);
  expect(toBits("BF16", Math.PI)).toBe(0x4049);
});

describe.each(SOURCE_FORMATS)("%s", (dtype) => {
  const ranges = fc.record({
    peak: fc.nat(largestBits(dtype)),
    octaves: fc.constantFrom(1, 5, 20, 300),
  });

  test("the kernels agree with the reference at any shape and magnitude", () => {
    fc.assert(
      fc.property(matrices(dtype), ranges, (matrix, range) => {
        expect(
          differences(
            matrix,
            valuesBelow(dtype, matrix.rows * matrix.columns, range),
          ),
        ).toEqual(NONE);
      }),
      SEEDED,
    );
  });

  test("a NaN or an infinity is found wherever it is", () => {
    const signBit = powerOfTwo(8 * FORMATS[dtype].bytes - 1);
    const infinity = largestBits(dtype) + 1;
    const poisons = fc.constantFrom(
      infinity,
      infinity + 1,
      signBit - 1,
      signBit + infinity,
      2 * signBit - 1,
    );
    fc.assert(
      fc.property(
        matrices(dtype),
        fc.nat(),
        poisons,
        (matrix, place, poison) => {
          const bits = valuesBelow(dtype, matrix.rows * matrix.columns, {
            peak: largestBits(dtype),
            octaves: 1,
          });
          const check = {
            kernel: "check",
            dtype,
            bytes: bits.length * FORMATS[dtype].bytes,
          } as const;
          expect([quantize(matrix, bits), runKernel(check, 0)]).toEqual([
            true,
            true,
          ]);
          bits[place % bits.length] = poison;
          expect([quantize(matrix, bits), runKernel(check, 0)]).toEqual([
            false,
            false,
          ]);
        },
      ),
      SEEDED,
    );
  });
});

test.each([8, 4] as const)(
  "every bf16 significand rounds correctly to %i bits, for every significand of the peak",
  (codeBits) => {
    const columns = 22 * 128;
    const matrix = {
      dtype: "BF16",
      rows: 128,
      columns,
      tile: { rows: 1, columns },
      codeBits,
    } as const;
    const bits = Array.from(
      { length: 128 * columns },
      (_, index) => 0x3f80 + Math.floor(index / columns) - (index % columns),
    );
    expect(differences(matrix, bits)).toEqual(NONE);
  },
);

test.each(["BF16", "F16"] as const)(
  "every finite %s peak gives the right scale",
  (dtype) => {
    const peaks = Array.from(
      { length: largestBits(dtype) + 1 },
      (_, bits) => bits,
    );
    const matrix = {
      dtype,
      rows: peaks.length,
      columns: 1,
      tile: { rows: 1, columns: 1 },
      codeBits: 8,
    } as const;
    expect(differences(matrix, peaks)).toEqual(NONE);
  },
);

test("the kernels' CRC-32 is zlib's at any length and address", () => {
  const random = seededRandom("crc");
  bytes.set(Uint8Array.from({ length: 100_000 }, () => random() * 256));
  const edges = fc.constantFrom(0, 4800, 4815, 4816, 9600, 21_184, 21_200);
  fc.assert(
    fc.property(
      fc.nat(100),
      fc.oneof(edges, fc.nat(99_000)),
      (address, length) => {
        expect(kernelCrc32(address, length)).toBe(
          crc32(bytes.subarray(address, address + length)),
        );
      },
    ),
    { ...SEEDED, numRuns: 300 },
  );
});

test("a file's checksum is the same from its pieces in any order", () => {
  fc.assert(
    fc.property(
      fc.array(fc.uint8Array({ maxLength: 3000 }), { maxLength: 8 }),
      (pieces) => {
        const whole = Buffer.concat(pieces);
        const checksum = new FileChecksum(whole.length);
        let end = whole.length;
        for (const piece of pieces.toReversed()) {
          end -= piece.length;
          checksum.add(end, piece.length, crc32(piece));
        }
        expect(Number.parseInt(checksum.hex, 16)).toBe(crc32(whole));
      },
    ),
    SEEDED,
  );
});
