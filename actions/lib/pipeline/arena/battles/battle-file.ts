import { createReadStream } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { InputError, codeOf, messageOf } from "#base/errors.ts";
import { GIB, MIB } from "#base/units.ts";

export interface BattleFile {
  /** Used only in messages. The format is detected from the content. */
  name: string;
  bytes: Uint8Array;
}

export const LARGEST_FILE_BYTES = 256 * MIB;
const LARGEST_TOTAL_BYTES = GIB;

const READ_FIXES: Record<string, string> = {
  ENOENT: "There is no such file. Check the path.",
  EISDIR: "This is a folder. Name the battle files in it.",
  EACCES: "Check the file's permissions.",
};

/** Throws if a file, or all files together, are over the size limit. */
export function checkSizes(
  files: readonly { name: string; size: number }[],
): void {
  let total = 0;
  for (const { name, size } of files) {
    total += size;
    if (size > LARGEST_FILE_BYTES) {
      throw new InputError(`${name} is over the limit of 256 MiB.`, {
        fix: "Split it, or leave out long columns such as the conversations.",
      });
    }
    if (total > LARGEST_TOTAL_BYTES) {
      throw new InputError(
        `With ${name}, the battle files are over the limit of 1 GiB in all.`,
        { fix: "Leave out old exports whose battles are also in newer ones." },
      );
    }
  }
}

async function tryRead<T>(path: string, read: () => Promise<T>): Promise<T> {
  try {
    return await read();
  } catch (cause) {
    throw new InputError(`${path} cannot be read.`, {
      fix: READ_FIXES[codeOf(cause) ?? ""] ?? messageOf(cause),
      cause,
    });
  }
}

/** A pipe's size is unknown, so this reads at most one byte more than the limit. */
function readPipe(path: string): Promise<Uint8Array> {
  return buffer(createReadStream(path, { end: LARGEST_FILE_BYTES }));
}

/** Refuses files that are too large before reading any. */
export async function loadBattleFiles(
  paths: readonly string[],
): Promise<BattleFile[]> {
  const sizes = [];
  for (const name of paths) {
    const { size } = await tryRead(name, () => stat(name));
    sizes.push({ name, size });
  }
  checkSizes(sizes);
  const files = [];
  for (const { name, size } of sizes) {
    const bytes = await tryRead(name, () =>
      size > 0 ? readFile(name) : readPipe(name),
    );
    files.push({ name, bytes });
  }
  return files;
}
