import type { StoredFile } from "./weights-index.ts";

/** Writes a file of known size in any order. The file appears atomically on commit. */
export interface FileWriter {
  /** Each byte is written once. The caller may reuse `bytes` when this settles. */
  write(position: number, bytes: Uint8Array, crc32: number): Promise<void>;
  /** `crc32` is the checksum of the whole file, for stores that verify it. */
  commit(crc32: string): Promise<void>;
  abort(): Promise<void>;
}

/** The location of one set of weights: a folder, or a prefix in a bucket. */
export interface WeightStore {
  /** A path or an s3:// URL. */
  location: string;
  /** The size of everything at the top level, by name. */
  list(): Promise<Map<string, number>>;
  readText(name: string): Promise<string>;
  /** Reads the bytes from `start` up to, but not including, `end`. The range must not be empty. */
  read(name: string, start: number, end: number): Promise<Uint8Array>;
  /** A store for one of this store's subfolders. */
  within(folder: string): WeightStore;
  /** Whether a listed file still matches its checksum. Undefined if the store cannot tell. */
  isIntact(file: StoredFile): Promise<boolean | undefined>;
  remove(name: string): Promise<void>;
  create(name: string, size: number): Promise<FileWriter>;
  /** Writes a small file unless it exists. With concurrent writers, only the first takes effect. */
  putIfAbsent(name: string, text: string): Promise<void>;
}
