import { existsSync } from "node:fs";
import { checkSchema } from "#base/documents/check-schema.ts";
import { isMapping } from "#base/documents/parse-yaml.ts";
import type { Problem } from "#base/documents/problem.ts";
import {
  readDocument,
  valueOrThrow,
  type ReadResult,
} from "#base/documents/read-document.ts";
import { readTextFile } from "#base/documents/read-text.ts";
import { settingsSchema, type Settings } from "./schema.ts";

export const SETTINGS_FILES = ["paddock.yaml", "paddock.yml"] as const;

export interface Setup {
  settings: Settings;
  /** Whether paddock.yaml lists clusters. The built-in default is used only for sizing and rendering manifests. */
  hasClusters: boolean;
}

export function readSetup(text: string | Problem): ReadResult<Setup> {
  return readDocument(text, (given) => {
    const { value, findings } = checkSchema(settingsSchema, given ?? {});
    const hasClusters = isMapping(given) && Boolean(given["clusters"]);
    return { value: value && { settings: value, hasClusters }, findings };
  });
}

/** Reads `givenFile`, or else ./paddock.yaml. With neither, returns the defaults. */
export async function loadSetup(givenFile: string | undefined): Promise<Setup> {
  const file = givenFile ?? SETTINGS_FILES.find((name) => existsSync(name));
  const text = file === undefined ? "" : await readTextFile(file);
  return valueOrThrow(file ?? "", readSetup(text));
}

export async function readSettings(
  givenFile: string | undefined,
): Promise<Settings> {
  return (await loadSetup(givenFile)).settings;
}
