// What gc has committed: records/gc.json.

import * as z from "zod";
import { parseStored } from "#base/documents/parse-json.ts";

export const GC_FILE = "records/gc.json";

const gcStateSchema = z.object({
  format_version: z.literal(1),
  /** Random. With the repository's name, it tells this one from others that use the same store. */
  owner: z.string(),
  /** By URL, when weights that no record names were first seen. */
  unnamed: z.record(z.string(), z.iso.datetime()),
  /** By URL, until when gc may be deleting weights. Nobody uses or writes them meanwhile. */
  tombstones: z.record(z.string(), z.iso.datetime()),
});

export type GcState = z.infer<typeof gcStateSchema>;

export function parseGcState(text: string | undefined): GcState | undefined {
  return text === undefined
    ? undefined
    : parseStored(GC_FILE, text, gcStateSchema);
}

export function hasTombstone(
  state: GcState | undefined,
  url: string,
  now: number,
): boolean {
  return Date.parse(state?.tombstones[url] ?? "") > now;
}
