import type * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { MIB } from "#base/units.ts";

const MAX_RANGE_BYTES = 16 * MIB;

export const transferSchema = field.mapping({
  connections: field
    .integer({ min: 1, max: 64 })
    .default(8)
    .describe(
      "Parallel downloads from the Hub. Uploads to the store use half as many connections.",
    ),
  workers: field
    .integer({ min: 1, max: 64 })
    .optional()
    .describe("Threads that quantize. Default: one for each core, at most 4."),
  memory_mib: field
    .integer({ min: 128 })
    .default(192)
    .describe(
      "Memory for transfer buffers. The process takes about 250 MiB more.",
    ),
  scratch_folder: field
    .path()
    .optional()
    .describe(
      "Where llm-compressor and auto-round work. Default: the temporary folder.",
    ),
  stall_s: field
    .number({ above: 0 })
    .default(30)
    .describe(
      "A connection that is silent this long is dropped, and its range or part tried again.",
    ),
});

export type TransferSettings = z.infer<typeof transferSchema>;

/** Limits of a transfer. Half of the memory budget is for the download, a quarter each for kernels and upload. */
export interface Limits {
  connections: number;
  rangeBytes: number;
  workers: number | undefined;
  slotsBytes: number;
  parts: number;
  partsBytes: number;
  stallMs: number;
}

export function limitsOf({
  connections,
  workers,
  memory_mib,
  stall_s,
}: TransferSettings): Limits {
  return {
    connections,
    rangeBytes: Math.min(
      MAX_RANGE_BYTES,
      Math.floor(memory_mib / 2 / connections) * MIB,
    ),
    workers,
    slotsBytes: (memory_mib / 4) * MIB,
    parts: Math.ceil(connections / 2),
    partsBytes: (memory_mib / 4) * MIB,
    stallMs: stall_s * 1000,
  };
}
