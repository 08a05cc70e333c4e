import type { z } from "zod";
import { decode } from "#base/documents/decode.ts";
import { parseToFirstFault } from "#base/documents/first-fault.ts";
import { InputError, messageOf } from "#base/errors.ts";
import { formatBytes } from "#base/format.ts";
import { MIB } from "#base/units.ts";

export interface SourceFile {
  name: string;
  size: number;
}

/** Reads one file from its first byte to its last. */
export interface FileReader {
  /** Fills `target` with the next bytes. The last read also verifies the file, where it can. */
  readInto(target: Uint8Array): Promise<void>;
  close(): Promise<void>;
}

/** The files of one model, fixed at one revision: a Hub repo or a folder. */
export interface ModelSource {
  /** The repo or folder, as messages should name it. */
  name: string;
  /** The top-level files, by name. */
  files: ReadonlyMap<string, SourceFile>;
  hasFolders?: boolean;
  /** Its path, where it is on this machine. */
  folder?: string;
  /** What identifies the content: the Hub's commit, or for a folder the hash of these files. */
  commit(files: readonly SourceFile[]): Promise<string>;
  /** Whether `commit` is free of cost. */
  knowsCommit: boolean;
  read(file: SourceFile, start: number, length: number): Promise<Uint8Array>;
  open(file: SourceFile): Promise<FileReader>;
}

/** All that reading a config or a tokenizer needs. */
export type ModelFiles = Pick<ModelSource, "name" | "files" | "read">;

/** The largest config, index or tokenizer file that is read into memory. */
const LARGEST_TEXT_BYTES = 128 * MIB;

const LFS_POINTER = Buffer.from("version https://git-lfs");

/** A clone without Git LFS holds a few lines in place of each large file. */
export function checkNotPointer(
  head: Uint8Array,
  subject: string,
  wanted: string,
): void {
  if (LFS_POINTER.equals(head.subarray(0, LFS_POINTER.length))) {
    throw new InputError(`${subject} is a Git LFS pointer, not ${wanted}.`, {
      fix: "Run `git lfs pull` in that folder.",
    });
  }
}

/** A file's text, or undefined where the model has no such file. */
export async function readText(
  source: ModelFiles,
  name: string,
): Promise<string | undefined> {
  const file = source.files.get(name);
  if (file === undefined) {
    return undefined;
  }
  const subject = `${name} in ${source.name}`;
  if (file.size > LARGEST_TEXT_BYTES) {
    throw new InputError(
      `${subject} is ${formatBytes(file.size)}, over the limit of 128 MiB.`,
      { fix: "Check that it is the file that transformers saved." },
    );
  }
  const bytes = await source.read(file, 0, file.size);
  checkNotPointer(bytes, subject, "the file itself");
  const { text, encoding } = decode(bytes);
  if (encoding.startsWith("utf-16")) {
    throw new InputError(`${subject} is not UTF-8, which engines require.`, {
      fix: "Save it as UTF-8, without a byte order mark.",
    });
  }
  return text;
}

/** Python writes NaN and Infinity, which JSON lacks. Paddock needs neither value. */
function parsePythonJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return JSON.parse(
      text.replaceAll(
        /(?<=[:,[]\s{0,40})(NaN|-?Infinity)(?=\s*[,\]}])/g,
        "null",
      ),
    );
  }
}

/** Parses JSON that is part of a model. `subject` names it in errors. */
export function parseModelJson<T>(
  text: string,
  schema: z.ZodType<T>,
  subject: string,
): T {
  const fix = "Save or upload the model again.";
  let value: unknown;
  try {
    value = parsePythonJson(text);
  } catch (cause) {
    throw new InputError(`${subject} is not valid JSON: ${messageOf(cause)}.`, {
      fix,
    });
  }
  const result = parseToFirstFault(schema, value);
  if ("fault" in result) {
    throw new InputError(`${subject} is malformed${result.fault}.`, { fix });
  }
  return result.data;
}

export async function readJson<T>(
  source: ModelFiles,
  name: string,
  schema: z.ZodType<T>,
): Promise<T | undefined> {
  const text = await readText(source, name);
  return text === undefined
    ? undefined
    : parseModelJson(text, schema, `${name} in ${source.name}`);
}
