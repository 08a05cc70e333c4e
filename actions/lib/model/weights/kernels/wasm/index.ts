// AssemblyScript, compiled to WebAssembly SIMD by the build. Its memory is shared, so that
// other threads can read what it has made.

import {
  BF16,
  F16,
  F32,
  bytesOf,
  decode,
  encode,
  epsilonOf,
  infinityOf,
  loadBits,
  storeBits,
} from "./formats";
import { FP8_LARGEST, writeFp8 } from "./fp8";
import { INT4_HALF_RANGE, writeInt4 } from "./int4";
import { peakOf } from "./peak";

export { quantizeBalanced } from "./balanced";
export { foldForCrc } from "./crc";
export {
  addWeights,
  lengthOfRow,
  multiplyRows,
  storeRow,
  transpose,
} from "./merge";

/**
 * Writes the scale of each tile in a band of rows. Returns false at a NaN or an infinity.
 * Each tile's peak (largest magnitude) is first stored in its scale's slot, which has the same format.
 */
function writeScales(
  format: i32,
  start: usize,
  end: usize,
  rowBytes: usize,
  tileBytes: usize,
  largestCode: f32,
  scales: usize,
): bool {
  const size = bytesOf(format);
  let scalesEnd = scales;
  for (let row = start; row < end; row += rowBytes) {
    const rowEnd = row + rowBytes;
    scalesEnd = scales;
    for (let tile = row; tile < rowEnd; tile += tileBytes) {
      const peak = peakOf(format, tile, min(tile + tileBytes, rowEnd));
      const above = row === start ? 0 : loadBits(format, scalesEnd);
      storeBits(format, scalesEnd, max(peak, above));
      scalesEnd += size;
    }
  }
  for (let address = scales; address < scalesEnd; address += size) {
    const peak = loadBits(format, address);
    if (peak >= infinityOf(format)) return false;
    const scale = encode(format, decode(format, peak) / largestCode);
    storeBits(format, address, scale === 0 ? epsilonOf(format) : scale);
  }
  return true;
}

function quantizeAs(
  format: i32,
  codeBits: i32,
  source: usize,
  rows: usize,
  columns: usize,
  tileRows: usize,
  tileColumns: usize,
  codes: usize,
  scales: usize,
): bool {
  const size = bytesOf(format);
  const rowBytes = columns * size;
  const tileBytes = tileColumns * size;
  const tilesPerBand = (columns + tileColumns - 1) / tileColumns;
  const sourceBytesPerCodeByte: u32 = u32(size) * (codeBits === 8 ? 1 : 2);
  const codeShift = ctz(sourceBytesPerCodeByte);
  const largestCode = codeBits === 8 ? FP8_LARGEST : INT4_HALF_RANGE;
  const end = source + rows * rowBytes;
  let bandScales = scales;

  for (let band = source; band < end; band += tileRows * rowBytes) {
    const bandEnd = min(band + tileRows * rowBytes, end);
    if (
      !writeScales(
        format,
        band,
        bandEnd,
        rowBytes,
        tileBytes,
        largestCode,
        bandScales,
      )
    ) {
      return false;
    }
    for (let row = band; row < bandEnd; row += rowBytes) {
      const rowEnd = row + rowBytes;
      let tileScale = bandScales;
      for (let tile = row; tile < rowEnd; tile += tileBytes) {
        const tileEnd = min(tile + tileBytes, rowEnd);
        const scale = f32x4.splat(decode(format, loadBits(format, tileScale)));
        const output = codes + ((tile - source) >> codeShift);
        if (codeBits === 8) writeFp8(format, tile, tileEnd, scale, output);
        else writeInt4(format, tile, tileEnd, scale, output);
        tileScale += size;
      }
    }
    bandScales += tilesPerBand * size;
  }
  return true;
}

/**
 * Quantizes a matrix to fp8 (e4m3) or packed int4, with one scale per tile. "Codes" are the quantized values.
 * It may read 64 bytes past the source and write 16 past the codes.
 * Returns false if the matrix holds a NaN or an infinity.
 */
export function quantize(
  format: i32,
  codeBits: i32,
  source: usize,
  rows: usize,
  columns: usize,
  tileRows: usize,
  tileColumns: usize,
  codes: usize,
  scales: usize,
): bool {
  if (format === BF16) {
    return quantizeAs(
      BF16,
      codeBits,
      source,
      rows,
      columns,
      tileRows,
      tileColumns,
      codes,
      scales,
    );
  }
  if (format === F16) {
    return quantizeAs(
      F16,
      codeBits,
      source,
      rows,
      columns,
      tileRows,
      tileColumns,
      codes,
      scales,
    );
  }
  return quantizeAs(
    F32,
    codeBits,
    source,
    rows,
    columns,
    tileRows,
    tileColumns,
    codes,
    scales,
  );
}

export function isAllFinite(format: i32, start: usize, end: usize): bool {
  const peak =
    format === F32 ? peakOf(F32, start, end) : peakOf(BF16, start, end);
  return peak < infinityOf(format);
}
