// The highest id of each model, kept in one file so that no run has to search git's history for deleted records.

import { posix } from "node:path";
import * as z from "zod";
import { jsonText, parseJson } from "#base/documents/parse-json.ts";
import { isVersionId, parseId } from "#spec/submission/id.ts";
import { RECORD_PATH } from "./state-files.ts";

export const IDS_FILE = "records/ids.json";

const idsSchema = z.object({ highest: z.array(z.string()) });

export function idsAt(paths: Iterable<string>): string[] {
  return [...paths]
    .filter((path) => RECORD_PATH.test(path))
    .map((path) => posix.basename(path, ".json"));
}

/** Undefined if the file is missing or damaged. */
export function parseIds(text = ""): string[] | undefined {
  return parseJson(text, idsSchema)?.highest;
}

export function idsText(ids: readonly string[]): string {
  const ascending = ids
    .filter(isVersionId)
    .toSorted((a, b) => parseId(a).version - parseId(b).version);
  const highest = new Map(ascending.map((id) => [parseId(id).stem, id]));
  return jsonText({
    format_version: 1,
    highest: [...highest.values()].toSorted(),
  });
}
