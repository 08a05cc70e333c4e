// Files of data that a submission or the settings name.

import type * as z from "zod";
import { InputError } from "../errors.ts";
import { MIB, formatBytes } from "../units.ts";
import { pathText } from "./problem.ts";
import { decodeUnicode } from "./read-text.ts";

const LARGEST_BYTES = 32 * MIB;

/** The repository at a commit, or folders on this machine. Undefined where there is no such file. */
export type OpenFile = (
  path: string,
) => Promise<{ size: number; read: () => Promise<Uint8Array> } | undefined>;

export interface JsonLines<T> {
  path: string;
  /** The field that names the file. */
  field: string;
  schema: z.ZodType<T>;
  /** A line as it should be. */
  example: string;
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Reads a value from each line that is not blank. One JSON list of them does as well. */
export async function readJsonLines<T>(
  openFile: OpenFile,
  { path, field, schema, example }: JsonLines<T>,
): Promise<T[]> {
  const refusal = (message: string, fix: string): InputError =>
    new InputError(message, { fix, field });
  const file = await openFile(path);
  if (file === undefined) {
    throw refusal(
      `There is no file ${path}.`,
      "Give its path from the top of the repository, and commit it.",
    );
  }
  if (file.size > LARGEST_BYTES) {
    throw refusal(
      `${path} is ${formatBytes(file.size)}, over the limit of 32 MiB.`,
      "Keep a sample of its lines.",
    );
  }
  const text = decodeUnicode(await file.read());
  if (text === undefined) {
    throw refusal(`${path} is not UTF-8 or UTF-16.`, "Save it as UTF-8.");
  }
  const list = text.trimStart().startsWith("[") ? parse(text) : undefined;
  const entries: [place: string, value: unknown][] = Array.isArray(list)
    ? list.map((value: unknown, index) => [`Item ${index + 1}`, value])
    : text
        .split("\n")
        .flatMap((line, index) =>
          line.trim() === "" ? [] : [[`Line ${index + 1}`, parse(line.trim())]],
        );
  const fix = `Write one JSON value on each line, such as ${example}`;
  if (entries.length === 0) {
    throw refusal(`${path} is empty.`, fix);
  }
  return entries.map(([place, value]) => {
    const result = schema.safeParse(value);
    if (value !== undefined && result.success) {
      return result.data;
    }
    const [issue] = result.error?.issues ?? [];
    const cause =
      value === undefined
        ? "is not valid JSON"
        : `has a fault${issue?.path.length ? ` at ${pathText(issue.path)}` : ""}: ${issue?.message}`;
    throw refusal(`${place} of ${path} ${cause}.`, fix);
  });
}
