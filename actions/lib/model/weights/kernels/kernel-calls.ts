import { crc32 as zlibCrc32 } from "node:zlib";
import type { FloatDtype } from "../checkpoint/dtypes.ts";
import type { Matrix } from "../recipe/spans.ts";

/** A kernel's work on its input. `codes` (quantized values) and `scales` are the addresses of its outputs. */
export type KernelCall =
  | { kernel: "check"; dtype: FloatDtype; bytes: number }
  | { kernel: "quantize"; matrix: Matrix; codes: number; scales: number }
  /** wasm/balanced.ts says what `setup` holds. */
  | ({ kernel: "balanced"; matrix: Matrix } & Record<
      "setup" | "codes" | "scales" | "zeroPoints",
      number
    >);

type Kernel = (...numbers: number[]) => number;

/** wasm/merge.ts declares these. */
export type MergeKernels = Record<
  "multiplyRows" | "addWeights" | "lengthOfRow" | "storeRow" | "transpose",
  Kernel
>;

type Exports = MergeKernels &
  Record<
    "quantize" | "quantizeBalanced" | "isAllFinite" | "foldForCrc",
    Kernel
  >;

export interface Kernels extends MergeKernels {
  /** Runs a call on the input at `address`. Returns false if the input has a NaN or an infinity. */
  run: (call: KernelCall, address: number) => boolean;
  crc32: (address: number, length: number) => number;
}

export interface KernelSetup {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  /** The address of a page for the kernels' own use. */
  scratch: number;
}

/** Must match WORD and WINDOW in wasm/crc.ts. */
const WORD_BYTES = 16;
const FOLDED_BYTES = 300 * WORD_BYTES;
/** zlib inverts its initial value, so this starts the CRC register at zero. */
const ZEROED_REGISTER = 0xffffffff;

/** Must match the constants in wasm/formats.ts. */
export const FORMATS: Record<FloatDtype, number> = { BF16: 0, F16: 1, F32: 2 };

export function instantiateKernels({
  module,
  memory,
  scratch,
}: KernelSetup): Kernels {
  const { exports } = new WebAssembly.Instance(module, { env: { memory } });
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- wasm/index.ts declares these exports.
  const all = exports as Exports;
  const { quantize, quantizeBalanced, isAllFinite, foldForCrc, ...merging } =
    all;

  const run: Kernels["run"] = (call, address) => {
    if (call.kernel === "check") {
      return Boolean(
        isAllFinite(FORMATS[call.dtype], address, address + call.bytes),
      );
    }
    const { dtype, codeBits, rows, columns, tile } = call.matrix;
    if (call.kernel === "balanced") {
      const { setup, codes, scales, zeroPoints } = call;
      const input = [FORMATS[dtype], address, rows, columns, tile.columns];
      return Boolean(
        quantizeBalanced(...input, setup, codes, scales, zeroPoints, scratch),
      );
    }
    return Boolean(
      quantize(
        FORMATS[dtype],
        codeBits,
        address,
        rows,
        columns,
        tile.rows,
        tile.columns,
        call.codes,
        call.scales,
      ),
    );
  };

  const bytesAt = (address: number, length: number): Uint8Array =>
    new Uint8Array(memory.buffer, address, length);
  const crc32: Kernels["crc32"] = (address, length) => {
    const whole = length - (length % WORD_BYTES);
    if (whole <= FOLDED_BYTES) {
      return zlibCrc32(bytesAt(address, length));
    }
    const folded = bytesAt(
      foldForCrc(address, address + whole, scratch),
      FOLDED_BYTES,
    );
    return zlibCrc32(
      bytesAt(address + whole, length - whole),
      zlibCrc32(folded, ZEROED_REGISTER),
    );
  };
  return { ...merging, run, crc32 };
}
