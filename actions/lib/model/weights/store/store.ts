import type { StoredFile } from "./weights-index.ts";

/** A file of known size, written in any order, which appears whole or not at all. */
export interface FileWriter {
  /** Each byte is written once. The caller may reuse `bytes` when this settles. */
  write(position: number, bytes: Uint8Array, crc32: number): Promise<void>;
  /** `crc32` is that of the whole file, for a store that verifies it. */
  commit(crc32: string): Promise<void>;
  abort(): Promise<void>;
}

/** The place of one set of weights: a folder, or a prefix in a bucket. */
export interface WeightStore {
  /** A path or an s3:// URL. */
  location: string;
  /** The size of everything at the top level, by name. */
  list(): Promise<Map<string, number>>;
  readText(name: string): Promise<string>;
  /** The bytes from `start` up to `end`, of which there is at least one. */
  read(name: string, start: number, end: number): Promise<Uint8Array>;
  /** The place in one of its folders. */
  within(folder: string): WeightStore;
  /** Whether a listed file still has the bytes that were written, by its checksum. Undefined where the store cannot tell. */
  isIntact(file: StoredFile): Promise<boolean | undefined>;
  remove(name: string): Promise<void>;
  create(name: string, size: number): Promise<FileWriter>;
  /** Writes a small file unless it exists. Of several writers, one wins. */
  putIfAbsent(name: string, text: string): Promise<void>;
}
