import { createHash } from "node:crypto";
import { once } from "node:events";
import { PassThrough } from "node:stream";
import { PlatformError, TransientError } from "#base/errors.ts";
import { headerOf } from "#base/io/http-reply.ts";
import type { BufferPool } from "#base/io/spare-buffers.ts";
import { type RetryPolicy, retry, retryWhileAdvancing } from "#base/retry.ts";
import type { FileReader } from "#model/weights/checkpoint/source.ts";
import type { Hub, HubReply } from "./hub.ts";

interface HubFileOptions {
  hub: Hub;
  buffers: BufferPool;
  url: URL;
  subject: string;
  size: number;
  /** The Hub lists a hash only for large (LFS) files. */
  sha256: string | undefined;
}

function incompleteReplyError({ url }: HubReply): TransientError {
  return new TransientError(
    `${url.host} sent an incomplete reply or the wrong byte range.`,
    { fix: "Try again later." },
  );
}

/** Fills `target` from a reply, which may have ignored the Range header or be too short. */
async function readRange(
  reply: HubReply,
  start: number,
  target: Uint8Array,
): Promise<void> {
  const range = headerOf(reply, "content-range") ?? "";
  const offset =
    reply.statusCode === 206 ? Number(/^bytes (\d+)-/.exec(range)?.[1]) : 0;
  // Negative while skipping the bytes before `start`, which a server that ignores Range sends.
  let filled = offset - start;
  const chunks: AsyncIterable<Uint8Array> = reply.body;
  for await (const chunk of chunks) {
    if (!(offset <= start) || filled >= target.length) {
      break;
    }
    if (filled + chunk.length > 0) {
      target.set(
        chunk.subarray(Math.max(0, -filled), target.length - filled),
        Math.max(0, filled),
      );
    }
    filled += chunk.length;
  }
  if (!(offset <= start) || filled < target.length) {
    throw incompleteReplyError(reply);
  }
}

/** One file of a Hub repo, at one commit. */
export class HubFile {
  readonly #options: HubFileOptions;
  /** The last redirect target. Requests that go straight there do not use up the Hub's rate limit. */
  #location: URL | undefined;
  #ignoresRanges = false;

  constructor(options: HubFileOptions) {
    this.#options = options;
  }

  async read(
    start: number,
    target: Uint8Array,
    signal: AbortSignal,
    patience?: RetryPolicy,
  ): Promise<Uint8Array> {
    const { hub, subject } = this.#options;
    const headers = { range: `bytes=${start}-${start + target.length - 1}` };
    let isFirstTry = true;
    const attempt = (): Promise<void> => {
      const url =
        (isFirstTry ? this.#location : undefined) ?? this.#options.url;
      isFirstTry = false;
      return hub.read({ url, subject, headers, signal }, (reply) => {
        this.#location = reply.url;
        this.#ignoresRanges = reply.statusCode !== 206;
        return readRange(reply, start, target);
      });
    };
    if (target.length > 0) {
      await retry(attempt, signal, patience);
    }
    return target;
  }

  /** Yields the file in order, prefetching over several connections. Each buffer is reused after its yield. */
  async *#ranges(signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const { hub, buffers, size } = this.#options;
    const { connections, rangeBytes } = hub.access.limits;
    const prefetched: Promise<Uint8Array>[] = [];
    let requested = 0;
    const requestNext = (): void => {
      const length = Math.min(rangeBytes, size - requested);
      if (length > 0) {
        const range = this.read(
          requested,
          buffers.take(length),
          signal,
          "long",
        );
        // Avoids an unhandled rejection. The error is thrown when this range is awaited.
        range.catch(() => undefined);
        prefetched.push(range);
        requested += length;
      }
    };
    for (let connection = 0; connection < connections; connection += 1) {
      requestNext();
    }
    for (let next = prefetched.shift(); next; next = prefetched.shift()) {
      const range = await next;
      try {
        yield range;
      } finally {
        buffers.give(range);
      }
      requestNext();
    }
  }

  /** Downloads the file in one request, for servers that ignore Range and always send from byte 0. */
  #stream(signal: AbortSignal): AsyncIterator<Uint8Array> {
    const { hub, url, subject, size } = this.#options;
    const pipe = new PassThrough({
      highWaterMark: hub.access.limits.rangeBytes,
    });
    let forwarded = 0;
    const forward = async (reply: HubReply): Promise<void> => {
      const chunks: AsyncIterable<Uint8Array> = reply.body;
      let position = 0;
      for await (const chunk of chunks) {
        const unseen = chunk.subarray(forwarded - position, size - position);
        position += chunk.length;
        forwarded += unseen.length;
        if (!pipe.write(unseen)) {
          await once(pipe, "drain", { signal });
        }
      }
      if (forwarded < size) {
        throw incompleteReplyError(reply);
      }
    };
    retryWhileAdvancing(
      () => hub.read({ url, subject, signal }, forward),
      () => forwarded,
      signal,
    ).then(
      () => pipe.end(),
      (error: Error) => pipe.on("error", () => undefined).destroy(error),
    );
    const chunks: AsyncIterable<Uint8Array> = pipe;
    return chunks[Symbol.asyncIterator]();
  }

  /** Opens the file for sequential reading. The last read verifies its SHA-256. */
  open(outerSignal: AbortSignal): FileReader {
    const { size, sha256, subject } = this.#options;
    const closing = new AbortController();
    const signal = AbortSignal.any([outerSignal, closing.signal]);
    const chunks = this.#ignoresRanges
      ? this.#stream(signal)
      : this.#ranges(signal);
    const hash = createHash("sha256");
    let received = 0;

    const nextChunk = async (): Promise<Uint8Array> => {
      const next = await chunks.next();
      if (next.done) {
        throw new RangeError(`Read past the end of ${subject}`);
      }
      received += next.value.length;
      hash.update(next.value);
      if (
        received === size &&
        sha256 !== undefined &&
        hash.digest("hex") !== sha256
      ) {
        throw new PlatformError(
          `${subject} does not match the SHA-256 that the Hub lists for it.`,
          {
            fix: "Run again. If it persists, a mirror or a proxy holds a damaged copy.",
          },
        );
      }
      return next.value;
    };

    let unread: Uint8Array = new Uint8Array();
    return {
      async readInto(target) {
        for (let filled = 0; filled < target.length;) {
          if (unread.length === 0) {
            unread = await nextChunk();
          }
          const piece = unread.subarray(0, target.length - filled);
          target.set(piece, filled);
          filled += piece.length;
          unread = unread.subarray(piece.length);
        }
      },
      async close() {
        closing.abort();
        await chunks.return?.();
      },
    };
  }
}
