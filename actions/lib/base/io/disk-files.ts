import { readFile, stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import type { OpenFile } from "../documents/data-file.ts";

/** Looks for a file in each of these folders in turn. */
export function filesIn(...folders: string[]): OpenFile {
  return async (path) => {
    for (const place of folders.map((folder) => resolve(folder, path))) {
      const status = await stat(place).catch(() => undefined);
      if (status?.isFile()) {
        return { size: status.size, read: () => readFile(place) };
      }
    }
    return undefined;
  };
}

/** For local runs: looks for a file in the submission file's folder, then in the working directory. */
export function filesBeside(submissionFile: string): OpenFile {
  return filesIn(dirname(submissionFile), ".");
}
