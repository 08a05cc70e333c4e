import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { codeOf, messageOf } from "../errors.ts";
import { KIB } from "../units.ts";
import { decode, withLineFeeds } from "./decode.ts";
import { FILE_START, type Position, type Problem } from "./problem.ts";

export const MAX_FILE_BYTES = 256 * KIB;

const READ_FAILURES: Record<string, string> = {
  ENOENT: "there is no such file; check the path",
  EISDIR: "this is a folder; pass the YAML files in it instead",
  EACCES: "permission to read the file was denied; check its permissions",
};

/** Damage from saving or pasting a file, for which the YAML parser would give a misleading error. */
const DAMAGE: readonly (readonly [RegExp, string])[] = [
  [
    // oxlint-disable-next-line no-control-regex -- NUL marks UTF-16 without a byte order mark, and binary files.
    /[\uFFFD\u0000]/,
    "this character is not UTF-8; save the file as UTF-8",
  ],
  [
    /^```/m,
    "this is a Markdown code fence; remove the lines that start with ```",
  ],
  [
    /\u00A0(?<=^ {0,40}([\w-]{1,60}:|-)?.)/m,
    "this is a no-break space, probably pasted from a web page; replace it with a plain space",
  ],
];

function positionAt(text: string, offset: number): Position {
  const lines = text.slice(0, offset).split("\n");
  return { line: lines.length, column: (lines.at(-1)?.length ?? 0) + 1 };
}

/** Returns the text of a YAML file, or a Problem if the file is too large or damaged. */
export function decodeText(bytes: Uint8Array): string | Problem {
  if (bytes.length > MAX_FILE_BYTES) {
    const message =
      "the file is over the limit of 256 KiB; remove everything that is not a setting";
    return { ...FILE_START, message };
  }
  const text = withLineFeeds(decode(bytes));
  for (const [pattern, message] of DAMAGE) {
    const offset = text.search(pattern);
    if (offset >= 0) {
      return { ...positionAt(text, offset), message };
    }
  }
  return text;
}

/** Reads at most one byte past the size limit, so a huge file is never loaded into memory. */
export async function readTextFile(path: string): Promise<string | Problem> {
  try {
    return decodeText(
      await buffer(createReadStream(path, { end: MAX_FILE_BYTES })),
    );
  } catch (error) {
    const message = READ_FAILURES[codeOf(error) ?? ""] ?? messageOf(error);
    return { ...FILE_START, message };
  }
}
