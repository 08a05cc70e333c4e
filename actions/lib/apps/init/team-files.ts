// Reads and writes init's files in a team's folder.

import { existsSync } from "node:fs";
import { lstat, mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { TEMPLATE_FILES } from "./template-files.ts";
import { LEDGER } from "./ledger.ts";

export interface TeamFiles {
  /** By path. Something that cannot be read as a file has an empty text. */
  texts: ReadonlyMap<string, string>;
  /** A new paddock.yaml would take precedence over the team's paddock.yml. */
  hasOtherSettings: boolean;
}

export interface FileChange {
  path: string;
  /** `kept`: a different file exists, and is not overwritten. `skipped`: Paddock's file is left out. */
  outcome: "written" | "updated" | "unchanged" | "kept" | "skipped";
  before?: string;
  /** Paddock's text, which is written only for the outcomes `written` and `updated`. */
  after?: string;
}

export async function readTeamFiles(folder: string): Promise<TeamFiles> {
  const texts = new Map<string, string>();
  for (const path of [...TEMPLATE_FILES, LEDGER]) {
    const file = join(folder, path);
    if (await lstat(file).catch(() => undefined)) {
      texts.set(path, await readFile(file, "utf8").catch(() => ""));
    }
  }
  return { texts, hasOtherSettings: existsSync(join(folder, "paddock.yml")) };
}

/** An updated file keeps its line endings. */
export async function writeChanges(
  folder: string,
  changes: readonly FileChange[],
): Promise<void> {
  for (const { path, outcome, before = "", after = "" } of changes) {
    const file = join(folder, path);
    if (outcome === "written") {
      await mkdir(dirname(file), { recursive: true });
      await writeFile(file, after, { flag: "wx" });
    } else if (outcome === "updated") {
      const ending = before.includes("\r\n") ? "\r\n" : "\n";
      await writeFile(file, after.replaceAll("\n", ending));
    }
  }
}
