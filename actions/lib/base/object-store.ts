export interface StoredObject {
  key: string;
  size: number;
  modifiedMs: number;
  /** Only a bucket has these. */
  etag?: string;
}

/** A store of small text objects with slash-separated keys, in an S3 prefix or a local folder. */
export interface ObjectStore {
  /** A path or an s3:// URL, with a trailing slash. */
  location: string;
  /** A web page on which someone with access can open the object. Only AWS has one at a known address. */
  pageOf?: (key: string) => string;
  /** Every object whose key starts with `folder`, which is empty or ends with a slash. */
  list(folder: string): Promise<StoredObject[]>;
  read(key: string): Promise<string | undefined>;
  /** Atomic: a reader sees the old text or the new, never a partial write. */
  write(key: string, text: string): Promise<void>;
  /** Writes only if the key is new. Returns false if it exists, even from our own request whose response was lost. */
  create(key: string, text: string): Promise<boolean>;
  remove(key: string): Promise<void>;
}
