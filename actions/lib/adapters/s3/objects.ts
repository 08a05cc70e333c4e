import { setMaxListeners } from "node:events";
import {
  AbortMultipartUploadCommand,
  CreateBucketCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  ListMultipartUploadsCommand,
  ListObjectsV2Command,
  type ListObjectsV2Output,
  PutObjectCommand,
  paginateListObjectsV2,
} from "@aws-sdk/client-s3";
import { decode } from "#base/documents/decode.ts";
import { InputError, PlatformError, messageOf } from "#base/errors.ts";
import type { ObjectStore, StoredObject } from "#base/object-store.ts";
import { USE_PATHS } from "./addressing.ts";
import {
  Bucket,
  type S3Access,
  type Send,
  isS3Error,
  statusOf,
} from "./bucket.ts";

const PRECONDITION_FAILED = 412;

export interface OpenUpload {
  key: string;
  id: string;
  startedMs: number;
}

/** The objects under a bucket prefix. A missing bucket reads as empty, and the first write creates it. */
export class S3Objects implements ObjectStore {
  readonly location: string;
  readonly bucket: Bucket;
  /** Empty, or ends with a slash, so that "v1/" does not also match "v10/". */
  readonly prefix: string;
  readonly pageOf: ObjectStore["pageOf"];
  readonly #signal: AbortSignal;

  constructor(url: string, access: S3Access, signal: AbortSignal) {
    const [, name, path = ""] = /^s3:\/\/([^/]+)\/*(.*?)\/*$/i.exec(url) ?? [];
    if (name === undefined) {
      throw new InputError(`${url} has no bucket name.`, {
        fix: "Write it as s3://bucket/prefix.",
      });
    }
    this.prefix = path === "" ? "" : `${path}/`;
    this.location = `s3://${name}/${this.prefix}`;
    this.bucket = new Bucket(name, access);
    this.pageOf = access.endpoint
      ? undefined
      : (key) =>
          `https://console.aws.amazon.com/s3/object/${name}?prefix=${encodeURIComponent(this.prefix + key)}`;
    this.#signal = signal;
    // Each request in flight adds a listener to the signal, so lift Node's limit.
    setMaxListeners(0, signal);
  }

  #object(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.bucket.name, Key: this.prefix + key };
  }

  #call<T>(verb: string, key: string, send: Send<T>): Promise<T> {
    const action = `${verb} ${this.location}${key}`;
    return this.bucket.call(action, send, this.#signal);
  }

  #withoutPrefix<T extends { key: string }>(item: T): T {
    return { ...item, key: item.key.slice(this.prefix.length) };
  }

  /** A store that ignores the bucket in the host name lists its buckets, which would read as an empty bucket. */
  #assertListing({ Name, IsTruncated }: ListObjectsV2Output): void {
    if (Name === undefined && IsTruncated === undefined) {
      throw new PlatformError(
        `Could not list ${this.location}: the reply is not the listing of a bucket.`,
        { fix: USE_PATHS },
      );
    }
  }

  async #listing(folder: string, Delimiter?: string): Promise<StoredObject[]> {
    const Prefix = this.prefix + folder;
    const all = await this.#call("list", folder, async (client, options) => {
      const input = { Bucket: this.bucket.name, Prefix, Delimiter };
      const found: StoredObject[] = [];
      const pages = paginateListObjectsV2({ client }, input, options);
      for await (const page of pages) {
        this.#assertListing(page);
        const { Contents = [], CommonPrefixes = [] } = page;
        for (const {
          Key: key = "",
          Size = 0,
          LastModified,
          ETag,
        } of Contents) {
          found.push({
            key,
            size: Size,
            modifiedMs: Number(LastModified),
            etag: ETag,
          });
        }
        for (const { Prefix: key = "" } of CommonPrefixes) {
          found.push({ key, size: 0, modifiedMs: 0 });
        }
      }
      return found;
    }).catch(ifMissing<StoredObject[]>([]));
    // S3 web consoles represent an empty folder as an object with the folder's name.
    return all
      .filter(({ key }) => key !== Prefix)
      .map((object) => this.#withoutPrefix(object));
  }

  list(folder: string): Promise<StoredObject[]> {
    return this.#listing(folder);
  }

  /** Checks by listing the prefix, because an access policy may allow nothing outside the prefix. */
  hasBucket(): Promise<boolean> {
    const input = { Bucket: this.bucket.name, Prefix: this.prefix, MaxKeys: 1 };
    return this.#call("list", "", async (client, options) =>
      this.#assertListing(
        await client.send(new ListObjectsV2Command(input), options),
      ),
    ).then(() => true, ifMissing(false));
  }

  /** Lists only the top level. A folder's key ends with a slash. */
  listTop(folder = ""): Promise<StoredObject[]> {
    return this.#listing(folder, "/");
  }

  readBytes(key: string, Range?: string): Promise<Uint8Array> {
    return this.#call("read", key, async (client, options) => {
      const get = new GetObjectCommand({ ...this.#object(key), Range });
      const { Body } = await client.send(get, options);
      return (await Body?.transformToByteArray()) ?? new Uint8Array();
    });
  }

  read(key: string): Promise<string | undefined> {
    return this.readBytes(key).then(
      (bytes) => decode(bytes),
      ifMissing(undefined),
    );
  }

  async #createBucket(): Promise<void> {
    const { name } = this.bucket;
    try {
      await this.bucket.call(
        `create the missing bucket ${name}`,
        (client, options) =>
          client.send(new CreateBucketCommand({ Bucket: name }), options),
        this.#signal,
      );
    } catch (cause) {
      this.#signal.throwIfAborted();
      if (!isS3Error(cause, "BucketAlreadyOwnedByYou")) {
        throw new PlatformError(messageOf(cause), {
          fix: "Create the bucket, or correct its name.",
          cause,
        });
      }
    }
  }

  async #put(key: string, Body: string, IfNoneMatch?: "*"): Promise<boolean> {
    const input = { ...this.#object(key), Body, IfNoneMatch };
    const put = (): Promise<boolean> =>
      this.#call("write", key, async (client, options) => {
        try {
          await client.send(new PutObjectCommand(input), options);
          return true;
        } catch (error) {
          if (statusOf(error) !== PRECONDITION_FAILED) {
            throw error;
          }
          return false;
        }
      });
    return put().catch(async (error: unknown) => {
      if (!isS3Error(error, "NoSuchBucket")) {
        throw error;
      }
      await this.#createBucket();
      return put();
    });
  }

  async write(key: string, text: string): Promise<void> {
    await this.#put(key, text);
  }

  create(key: string, text: string): Promise<boolean> {
    return this.#put(key, text, "*");
  }

  async remove(key: string): Promise<void> {
    await this.#call("delete", key, (client, options) =>
      client.send(new DeleteObjectCommand(this.#object(key)), options),
    );
  }

  #uploadsUnder(Prefix: string): Promise<OpenUpload[]> {
    const listAll: Send<OpenUpload[]> = async (client, options) => {
      const found: OpenUpload[] = [];
      let markers = {};
      for (;;) {
        const input = { Bucket: this.bucket.name, Prefix, ...markers };
        const command = new ListMultipartUploadsCommand(input);
        const { Uploads = [], ...page } = await client.send(command, options);
        for (const { Key = "", UploadId = "", Initiated } of Uploads) {
          found.push({ key: Key, id: UploadId, startedMs: Number(Initiated) });
        }
        if (!page.IsTruncated) {
          return found;
        }
        markers = {
          KeyMarker: page.NextKeyMarker,
          UploadIdMarker: page.NextUploadIdMarker,
        };
      }
    };
    return this.#call("list the open uploads of", "", listAll).catch(
      ifMissing<OpenUpload[]>([]),
    );
  }

  /** Multipart uploads that were neither completed nor aborted. */
  async openUploads(): Promise<OpenUpload[]> {
    const matching = await this.#uploadsUnder(this.prefix);
    // MinIO treats Prefix as an exact key here, so fall back to listing the whole bucket.
    const uploads =
      matching.length > 0 || this.prefix === ""
        ? matching
        : await this.#uploadsUnder("").catch(() => matching);
    return uploads
      .filter(({ key }) => key.startsWith(this.prefix))
      .map((upload) => this.#withoutPrefix(upload));
  }

  async abortUpload({ key, id }: OpenUpload): Promise<void> {
    const input = { ...this.#object(key), UploadId: id };
    await this.#call("abort the upload of", key, (client, options) =>
      client.send(new AbortMultipartUploadCommand(input), options),
    ).catch(ifMissing(undefined));
  }
}

function ifMissing<T>(value: T): (error: unknown) => T {
  return (error) => {
    const names = ["NoSuchBucket", "NoSuchKey", "NoSuchUpload"];
    if (names.some((name) => isS3Error(error, name))) {
      return value;
    }
    throw error;
  };
}
