// The state that gc commits to records/gc.json.

import * as z from "zod";
import { parseStored } from "#base/documents/parse-json.ts";

export const GC_FILE = "records/gc.json";

const gcStateSchema = z.object({
  format_version: z.literal(1),
  /** A random id. With the repository's name, it distinguishes repositories that share a store. */
  owner: z.string(),
  /** For each URL of weights that no record refers to, the time when gc first saw them. */
  unnamed: z.record(z.string(), z.iso.datetime()),
  /** For each URL, the time until which gc may be deleting the weights. No job uses or writes them until then. */
  tombstones: z.record(z.string(), z.iso.datetime()),
});

export type GcState = z.infer<typeof gcStateSchema>;

export function parseGcState(path: string, text: string): GcState {
  return parseStored(path, text, gcStateSchema);
}

export function hasTombstone(
  state: GcState | undefined,
  url: string,
  now: number,
): boolean {
  return Date.parse(state?.tombstones[url] ?? "") > now;
}
