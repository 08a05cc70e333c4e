// What a release stored and printed, as files by path. See README.md in this folder.
import { readFileSync, readdirSync } from "node:fs";
import { join, relative } from "node:path";
import { DENSE, makeModel, writeModel } from "../support/models.ts";
import { writeTokenizer } from "../support/tokenizer.ts";

export type Files = Map<string, Buffer>;

export const FIXTURE = "test/release/0.1.0";

export function readFolder(folder: string): Files {
  return new Map(
    readdirSync(folder, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => join(entry.parentPath, entry.name))
      .map((path) => [relative(folder, path), readFileSync(path)]),
  );
}

/** The model behind every record. It is small, because its weights are committed. */
export function writeSourceModel(folder: string) {
  const shape = { ...DENSE, hidden: 16, headSize: 4, feedForward: 16 };
  return writeTokenizer(writeModel(folder, makeModel(shape), { shards: 2 }));
}
