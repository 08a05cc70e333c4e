export interface StoredObject {
  key: string;
  size: number;
  modifiedMs: number;
}

/** Small objects under keys with slashes: a prefix in a bucket, or a folder. */
export interface ObjectStore {
  /** A path or an s3:// URL, with a slash at its end. */
  location: string;
  /** Every object whose key starts with `folder`, which is empty or ends with a slash. */
  list(folder: string): Promise<StoredObject[]>;
  read(key: string): Promise<string | undefined>;
  /** A reader sees the old text or the new, never a part. */
  write(key: string, text: string): Promise<void>;
  /** Of several writers, one wins. False where the key was taken, if only by a try whose reply was lost. */
  create(key: string, text: string): Promise<boolean>;
  remove(key: string): Promise<void>;
}
