import type * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { MIB } from "#base/units.ts";

const LARGEST_RANGE_BYTES = 16 * MIB;

export const transferSchema = field.mapping({
  connections: field
    .integer({ min: 1, max: 64 })
    .default(8)
    .describe(
      "Ranges that are read from the Hub at once. Half as many parts are sent to the store.",
    ),
  workers: field
    .integer({ min: 1, max: 64 })
    .optional()
    .describe("Threads that quantize. Default: one for each core, at most 4."),
  memory_mib: field
    .integer({ min: 128 })
    .default(192)
    .describe("For bytes in flight. The process takes about 250 MiB more."),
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

/** The memory budget, shared out: half to the download, and a quarter each to kernels and upload. */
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
      LARGEST_RANGE_BYTES,
      Math.floor(memory_mib / 2 / connections) * MIB,
    ),
    workers,
    slotsBytes: (memory_mib / 4) * MIB,
    parts: Math.ceil(connections / 2),
    partsBytes: (memory_mib / 4) * MIB,
    stallMs: stall_s * 1000,
  };
}
