import { crc32 } from "node:zlib";
import {
  AbortMultipartUploadCommand,
  CompleteMultipartUploadCommand,
  type CompletedPart,
  CreateMultipartUploadCommand,
  HeadObjectCommand,
  UploadPartCommand,
} from "@aws-sdk/client-s3";
import { PlatformError } from "#base/errors.ts";
import { BufferPool } from "#base/io/spare-buffers.ts";
import { MIB, roundUp } from "#base/units.ts";
import type { Limits } from "#model/weights/recipe/transfer-limits.ts";
import { FileChecksum } from "#model/weights/store/file-checksum.ts";
import type { FileWriter } from "#model/weights/store/store.ts";
import { type Bucket, isS3Error } from "./bucket.ts";

const PART_BYTES = 8 * MIB;
const MAX_PARTS = 10_000;
const ABORT_TIMEOUT_MS = 5000;
/** Makes S3 keep the CRC-32 of the whole file, which can be compared with the weights index. */
const FULL_OBJECT_CHECKSUM = { ChecksumType: "FULL_OBJECT" } as const;

interface Part {
  buffer: Uint8Array;
  checksum: FileChecksum;
  missingBytes: number;
}

function checksumHeader(hex: string): string {
  return Buffer.from(hex, "hex").toString("base64");
}

/** A part's checksum mismatch is retried, but a mismatch of the whole file is a permanent error. */
function failOnChecksumMismatch(cause: unknown): never {
  const isMismatch =
    cause instanceof Error && /Digest|Checksum/.test(cause.name);
  throw isMismatch
    ? new PlatformError(
        `The store's checksum of a file differs from Paddock's: ${cause.message}`,
        {
          fix: "Run again. If it persists, check that the store supports full-object CRC-32.",
          cause,
        },
      )
    : cause;
}

/** Uploads files to one bucket in equal parts, with one limit on concurrent parts for all files. */
export class Uploader {
  readonly #bucket: Bucket;
  readonly #limits: Limits;
  readonly #signal: AbortSignal;
  readonly #buffers = new BufferPool(PART_BYTES);
  /** The part uploads in progress. These promises never reject. */
  readonly #inFlight = new Set<Promise<void>>();

  constructor(bucket: Bucket, limits: Limits, signal: AbortSignal) {
    this.#bucket = bucket;
    this.#limits = limits;
    this.#signal = signal;
  }

  /** Whether an object has this CRC-32. Undefined if the store keeps no full-object checksum. */
  async hasChecksum(Key: string, hex: string): Promise<boolean | undefined> {
    const bucket = this.#bucket;
    const head = new HeadObjectCommand({
      Bucket: bucket.name,
      Key,
      ChecksumMode: "ENABLED",
    });
    const { ChecksumCRC32: crc, ChecksumType } = await bucket.call(
      `read the checksum of s3://${bucket.name}/${Key}`,
      (s3, options) => s3.send(head, options),
      this.#signal,
    );
    const isFullObject =
      crc !== undefined && !crc.includes("-") && ChecksumType !== "COMPOSITE";
    return isFullObject ? crc === checksumHeader(hex) : undefined;
  }

  /** Waits for a free upload slot, then starts `send`. The wait provides back-pressure. */
  async #launch(partBytes: number, send: () => Promise<void>): Promise<void> {
    const { parts, partsBytes } = this.#limits;
    const maxInFlight = Math.max(
      1,
      Math.min(parts, Math.floor(partsBytes / partBytes)),
    );
    while (this.#inFlight.size >= maxInFlight) {
      await Promise.race(this.#inFlight);
    }
    const sending = send().finally(() => this.#inFlight.delete(sending));
    this.#inFlight.add(sending);
  }

  /** A part is sent as soon as its last byte has been written. */
  async start(file: { key: string; size: number }): Promise<FileWriter> {
    const bucket = this.#bucket;
    const cancellation = new AbortController();
    const signal = AbortSignal.any([this.#signal, cancellation.signal]);
    const action = `upload s3://${bucket.name}/${file.key}`;
    const object = { Bucket: bucket.name, Key: file.key };
    const create = new CreateMultipartUploadCommand({
      ...object,
      ChecksumAlgorithm: "CRC32",
      ...FULL_OBJECT_CHECKSUM,
    });
    const { UploadId } = await bucket.call(
      action,
      (s3, options) => s3.send(create, options),
      signal,
      "long",
    );
    const upload = { ...object, UploadId };

    const partBytes = Math.max(PART_BYTES, roundUp(file.size / MAX_PARTS, MIB));
    const filling = new Map<number, Part>();
    const sending: Promise<void>[] = [];
    const sent: CompletedPart[] = [];

    const sendPart = async (
      index: number,
      { buffer: Body, checksum }: Part,
    ): Promise<void> => {
      const part = {
        PartNumber: index + 1,
        ChecksumCRC32: checksumHeader(checksum.hex),
      };
      const { ETag } = await bucket.call(
        action,
        (s3, options) =>
          s3.send(new UploadPartCommand({ ...upload, ...part, Body }), options),
        signal,
        "long",
      );
      sent[index] = { ...part, ETag };
      this.#buffers.give(Body);
    };
    const newPart = (length: number): Part => ({
      buffer: this.#buffers.take(length),
      checksum: new FileChecksum(length),
      missingBytes: length,
    });
    const launch = (index: number, part: Part): Promise<void> =>
      this.#launch(partBytes, () => {
        const attempt = sendPart(index, part).catch((error: unknown) =>
          cancellation.abort(error),
        );
        sending.push(attempt);
        return attempt;
      });

    return {
      async write(position, bytes, checksum) {
        for (let done = 0; done < bytes.length;) {
          signal.throwIfAborted();
          const index = Math.floor((position + done) / partBytes);
          const offset = (position + done) % partBytes;
          const piece = bytes.subarray(done, done + partBytes - offset);
          const part =
            filling.get(index) ??
            newPart(Math.min(partBytes, file.size - index * partBytes));
          filling.set(index, part);
          part.buffer.set(piece, offset);
          part.checksum.add(
            offset,
            piece.length,
            piece.length === bytes.length ? checksum : crc32(piece),
          );
          part.missingBytes -= piece.length;
          done += piece.length;
          if (part.missingBytes === 0) {
            filling.delete(index);
            await launch(index, part);
          }
        }
      },
      commit: async (checksum) => {
        if (file.size === 0) {
          await launch(0, newPart(0));
        }
        await Promise.all(sending);
        signal.throwIfAborted();
        const complete = new CompleteMultipartUploadCommand({
          ...upload,
          ...FULL_OBJECT_CHECKSUM,
          // MinIO refuses the checksum of an empty file.
          ChecksumCRC32: file.size > 0 ? checksumHeader(checksum) : undefined,
          MultipartUpload: { Parts: sent },
        });
        try {
          await bucket.call(
            action,
            (s3, options) =>
              s3.send(complete, options).catch(failOnChecksumMismatch),
            signal,
            "long",
          );
        } catch (error) {
          // An earlier try may have completed the upload, even though its reply was lost.
          const isDone =
            isS3Error(error, "NoSuchUpload") &&
            (await this.hasChecksum(file.key, checksum).catch(() => false));
          if (!isDone) {
            throw error;
          }
        }
      },
      async abort() {
        cancellation.abort();
        await Promise.all(sending);
        // Uses a new signal, because the run's signal may already be aborted.
        await bucket.call(
          action,
          (s3, options) =>
            s3.send(new AbortMultipartUploadCommand(upload), options),
          AbortSignal.timeout(ABORT_TIMEOUT_MS),
        );
      },
    };
  }
}
