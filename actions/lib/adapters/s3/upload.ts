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
import { SpareBuffers } from "#base/io/spare-buffers.ts";
import { MIB, roundUp } from "#base/units.ts";
import type { Limits } from "#model/weights/recipe/transfer-limits.ts";
import { FileChecksum } from "#model/weights/store/file-checksum.ts";
import type { FileWriter } from "#model/weights/store/store.ts";
import { type Bucket, isS3Error } from "./bucket.ts";

const PART_BYTES = 8 * MIB;
const MOST_PARTS = 10_000;
const ABORT_LIMIT_MS = 5000;
/** The store then keeps the CRC-32 of the whole file, which is what the index has. */
const WHOLE_CHECKSUM = { ChecksumType: "FULL_OBJECT" } as const;

interface Part {
  buffer: Uint8Array;
  checksum: FileChecksum;
  missing: number;
}

function checksumHeader(hex: string): string {
  return Buffer.from(hex, "hex").toString("base64");
}

/** A part that was damaged can be sent again. Parts that do not add up to the file cannot. */
function refuseMismatch(cause: unknown): never {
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

/** Sends files to one bucket in equal parts, a bounded number at a time over all files. */
export class Uploader {
  readonly #bucket: Bucket;
  readonly #limits: Limits;
  readonly #signal: AbortSignal;
  readonly #buffers = new SpareBuffers(PART_BYTES);
  /** They never reject. */
  readonly #inFlight = new Set<Promise<void>>();

  constructor(bucket: Bucket, limits: Limits, signal: AbortSignal) {
    this.#bucket = bucket;
    this.#limits = limits;
    this.#signal = signal;
  }

  /** Whether an object has this CRC-32. Undefined where the store keeps none of the whole. */
  async hasChecksum(Key: string, hex: string): Promise<boolean | undefined> {
    const bucket = this.#bucket;
    const head = new HeadObjectCommand({
      Bucket: bucket.name,
      Key,
      ChecksumMode: "ENABLED",
    });
    const { ChecksumCRC32: kept, ChecksumType } = await bucket.call(
      `look at s3://${bucket.name}/${Key}`,
      (s3, options) => s3.send(head, options),
      this.#signal,
    );
    const isOfWhole =
      kept !== undefined && !kept.includes("-") && ChecksumType !== "COMPOSITE";
    return isOfWhole ? kept === checksumHeader(hex) : undefined;
  }

  /** Resolves once `send` has begun. The wait for room is the back-pressure. */
  async #launch(partBytes: number, send: () => Promise<void>): Promise<void> {
    const { parts, partsBytes } = this.#limits;
    const most = Math.max(
      1,
      Math.min(parts, Math.floor(partsBytes / partBytes)),
    );
    while (this.#inFlight.size >= most) {
      await Promise.race(this.#inFlight);
    }
    const sending = send().finally(() => this.#inFlight.delete(sending));
    this.#inFlight.add(sending);
  }

  /** A part is sent as soon as its last byte has been written. */
  async start(file: { key: string; size: number }): Promise<FileWriter> {
    const bucket = this.#bucket;
    const failing = new AbortController();
    const signal = AbortSignal.any([this.#signal, failing.signal]);
    const action = `upload s3://${bucket.name}/${file.key}`;
    const object = { Bucket: bucket.name, Key: file.key };
    const create = new CreateMultipartUploadCommand({
      ...object,
      ChecksumAlgorithm: "CRC32",
      ...WHOLE_CHECKSUM,
    });
    const { UploadId } = await bucket.call(
      action,
      (s3, options) => s3.send(create, options),
      signal,
      "long",
    );
    const upload = { ...object, UploadId };

    const partBytes = Math.max(
      PART_BYTES,
      roundUp(file.size / MOST_PARTS, MIB),
    );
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
      missing: length,
    });
    const launch = (index: number, part: Part): Promise<void> =>
      this.#launch(partBytes, () => {
        const attempt = sendPart(index, part).catch((error: unknown) =>
          failing.abort(error),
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
          part.missing -= piece.length;
          done += piece.length;
          if (part.missing === 0) {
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
          ...WHOLE_CHECKSUM,
          // MinIO refuses the checksum of an empty file.
          ChecksumCRC32: file.size > 0 ? checksumHeader(checksum) : undefined,
          MultipartUpload: { Parts: sent },
        });
        try {
          await bucket.call(
            action,
            (s3, options) => s3.send(complete, options).catch(refuseMismatch),
            signal,
            "long",
          );
        } catch (error) {
          // A try whose reply was lost may have completed it.
          const isDone =
            isS3Error(error, "NoSuchUpload") &&
            (await this.hasChecksum(file.key, checksum).catch(() => false));
          if (!isDone) {
            throw error;
          }
        }
      },
      async abort() {
        failing.abort();
        await Promise.all(sending);
        // The run's own signal may be the reason for aborting.
        await bucket.call(
          action,
          (s3, options) =>
            s3.send(new AbortMultipartUploadCommand(upload), options),
          AbortSignal.timeout(ABORT_LIMIT_MS),
        );
      },
    };
  }
}
