import type { z } from "zod";
import { decode } from "#base/documents/decode.ts";
import { parseToFirstError } from "#base/documents/first-error.ts";
import { parsePythonJson } from "#base/documents/parse-json.ts";
import { InputError, messageOf } from "#base/errors.ts";
import { formatBytes } from "#base/format.ts";
import { remember } from "#base/remember.ts";
import { MIB } from "#base/units.ts";
import type { ModelReference } from "./model-reference.ts";

export interface SourceFile {
  name: string;
  size: number;
  /** The Hub lists a hash only for large (LFS) files. */
  sha256?: string;
  /** A bucket's object is read only while it has this ETag. */
  etag?: string;
  /** The content of a file that Paddock made, and that no source holds. */
  text?: string;
}

/** Plain data, by which the adapter that `kind` names opens a file on a worker thread. */
export interface Place {
  kind: string;
}

export interface Address {
  place: Place;
  /** For a place whose credentials may expire. */
  credentials?: () => Promise<unknown>;
}

/** Reads a file on a worker thread. */
export interface FileReader {
  /** Fills `target` with the bytes from `start` on. */
  read(start: number, target: Uint8Array): Promise<void>;
  /** Set if no read may start before the end of an earlier one. */
  isSequential?: boolean;
  close?(): void;
}

/** The files of one model, fixed at one revision: a Hub repo, a folder, a bucket's prefix, or several of these together. */
export interface ModelSource {
  /** The name of the repo or folder, for messages. */
  name: string;
  /** The top-level files, by name. */
  files: ReadonlyMap<string, SourceFile>;
  /** The folders beside those files, each with a way to list the names in it. */
  folders?: { name: string; list: () => Promise<string[]> }[];
  /** The source's path, if it is a local folder. */
  folder?: string;
  /** Set if the model is an adapter, whose files are then among those of its base, which has this name. */
  base?: string;
  /** That base, at its commit. */
  pinnedBase?: () => Promise<ModelReference>;
  /** The adapter and that base, each with only its own files. */
  parts?: { adapter: ModelSource; base: ModelSource };
  /** Identifies the content: the Hub's commit, or a hash of `files`. */
  commit(files: readonly SourceFile[]): Promise<string>;
  /** Whether `commit` returns without reading and hashing the files. */
  knowsCommit: boolean;
  read(file: SourceFile, start: number, length: number): Promise<Uint8Array>;
  addressOf(name: string): Address;
}

/** For a source whose headers and tokenizer many submissions read. */
export function withCachedReads(source: ModelSource): ModelSource {
  const reads = new Map<string, Promise<Uint8Array>>();
  const commits = new Map<string, Promise<string>>();
  return {
    ...source,
    read: (file, start, length) =>
      remember(reads, `${start} ${length} ${file.name}`, () =>
        source.read(file, start, length),
      ),
    commit: (files) =>
      remember(commits, files.map(({ name }) => name).join("/"), () =>
        source.commit(files),
      ),
  };
}

export function changedError(location: string): InputError {
  return new InputError(
    `${location} has been overwritten or deleted since it was checked.`,
    {
      fix: "To use what is there now, dispatch a resubmit, or run the command again.",
    },
  );
}

/** The part of a source that is needed to read a config or a tokenizer. */
export type ModelFiles = Pick<ModelSource, "name" | "files" | "read">;

/** The largest config, index or tokenizer file that is read into memory. */
const MAX_TEXT_BYTES = 128 * MIB;

const LFS_POINTER = Buffer.from("version https://git-lfs");

/** A clone made without Git LFS has a small pointer file in place of each large file. */
export function checkNotPointer(
  head: Uint8Array,
  subject: string,
  expected: string,
): void {
  if (LFS_POINTER.equals(head.subarray(0, LFS_POINTER.length))) {
    throw new InputError(`${subject} is a Git LFS pointer, not ${expected}.`, {
      fix: "Run `git lfs pull` in that folder.",
    });
  }
}

/** Returns a file's text, or undefined if the model has no such file. */
export async function readText(
  source: ModelFiles,
  name: string,
): Promise<string | undefined> {
  const file = source.files.get(name);
  if (file === undefined) {
    return undefined;
  }
  const subject = `${name} in ${source.name}`;
  if (file.size > MAX_TEXT_BYTES) {
    throw new InputError(
      `${subject} is ${formatBytes(file.size)}, over the limit of 128 MiB.`,
      { fix: "Check that it is the file that transformers saved." },
    );
  }
  const bytes = await source.read(file, 0, file.size);
  checkNotPointer(bytes, subject, "the file itself");
  if (bytes.includes(0)) {
    throw new InputError(`${subject} is not UTF-8, which engines require.`, {
      fix: "Save it as UTF-8, without a byte order mark.",
    });
  }
  return decode(bytes);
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
  const result = parseToFirstError(schema, value);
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
