import { once } from "node:events";
import { PassThrough } from "node:stream";
import { TransientError } from "#base/errors.ts";
import { headerOf } from "#base/io/http-reply.ts";
import { copyInto, unending } from "#base/io/threads.ts";
import { type RetryPolicy, retry, retryWhileAdvancing } from "#base/retry.ts";
import { MIB } from "#base/units.ts";
import type { FileReader } from "#model/weights/checkpoint/source.ts";
import { ExpiredError, Hub, type HubAccess, type HubReply } from "./hub.ts";

/** One file of a Hub repo, at one commit, and what has been learnt about its server. */
export interface HubPlace {
  kind: "hub";
  access: HubAccess;
  url: string;
  subject: string;
  size: number;
  /** Where `url` redirects to. Requests that go straight there do not use up the Hub's rate limit. */
  location?: string;
  ignoresRanges?: boolean;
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
      copyInto(
        target,
        Math.max(0, filled),
        chunk.subarray(Math.max(0, -filled), target.length - filled),
      );
    }
    filled += chunk.length;
  }
  if (!(offset <= start) || filled < target.length) {
    throw incompleteReplyError(reply);
  }
}

export class HubFile {
  readonly place: HubPlace;
  readonly #hub: Hub;
  /** Reads that find no location at the same time share one request for it. */
  #locating: Promise<string> | undefined;

  constructor(hub: Hub, place: HubPlace) {
    this.#hub = hub;
    this.place = place;
  }

  #locate(signal: AbortSignal): Promise<string> {
    const { url, subject } = this.place;
    return (this.#locating ??= this.#hub
      .locate({ url: new URL(url), subject, signal })
      .then(({ href }) => (this.place.location = href))
      .finally(() => (this.#locating = undefined)));
  }

  async #tryRead(
    start: number,
    target: Uint8Array,
    signal: AbortSignal,
  ): Promise<void> {
    const { place } = this;
    const isWhole = target.length === place.size;
    const url =
      place.location ?? (isWhole ? place.url : await this.#locate(signal));
    const range = `bytes=${start}-${start + target.length - 1}`;
    const headers = isWhole ? undefined : { range };
    const call = { url: new URL(url), subject: place.subject, headers, signal };
    try {
      await this.#hub.read(call, (reply) => {
        if (isWhole) {
          place.location = reply.url.href;
        } else {
          place.ignoresRanges = reply.statusCode !== 206;
        }
        return readRange(reply, start, target);
      });
    } catch (error) {
      if (error instanceof ExpiredError && place.location === url) {
        place.location = undefined;
      }
      throw error;
    }
  }

  async read(
    start: number,
    target: Uint8Array,
    signal: AbortSignal,
    patience?: RetryPolicy,
  ): Promise<Uint8Array> {
    if (target.length > 0) {
      await retry(() => this.#tryRead(start, target, signal), signal, patience);
    }
    return target;
  }
}

/** Downloads a file in one request, for servers that ignore Range and always send from byte 0. */
function streamOf(
  hub: Hub,
  { url, subject, size }: HubPlace,
  signal: AbortSignal,
): AsyncIterable<Uint8Array> {
  const pipe = new PassThrough({ highWaterMark: 4 * MIB });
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
    () => hub.read({ url: new URL(url), subject, signal }, forward),
    () => forwarded,
    signal,
  ).then(
    () => pipe.end(),
    (error: Error) => pipe.on("error", () => undefined).destroy(error),
  );
  return pipe;
}

function sequentialReader(hub: Hub, place: HubPlace): FileReader {
  let chunks: AsyncIterator<Uint8Array> | undefined;
  let unread: Uint8Array = new Uint8Array();
  let position = 0;
  let lastRead = Promise.resolve();
  const closing = new AbortController();
  const fill = async (start: number, target: Uint8Array): Promise<void> => {
    chunks ??= streamOf(hub, place, closing.signal)[Symbol.asyncIterator]();
    while (position < start + target.length) {
      if (unread.length === 0) {
        const next = await chunks.next();
        if (next.done) {
          throw new RangeError(`Read past the end of ${place.subject}`);
        }
        unread = next.value;
      }
      const piece = unread.subarray(0, start + target.length - position);
      const skipped = Math.max(0, start - position);
      copyInto(target, position + skipped - start, piece.subarray(skipped));
      position += piece.length;
      unread = unread.subarray(piece.length);
    }
  };
  return {
    isSequential: true,
    read: (start, target) =>
      (lastRead = lastRead.then(() => fill(start, target))),
    close: () => closing.abort(),
  };
}

/** A worker thread's client. All its files come from one Hub. */
let workerHub: Hub | undefined;

/** Reads through the full client, which retries, follows redirects and proxies, and keeps `place` current. */
export function openClientReader(place: HubPlace): FileReader {
  const hub = (workerHub ??= new Hub(place.access));
  if (place.ignoresRanges) {
    return sequentialReader(hub, place);
  }
  const file = new HubFile(hub, place);
  return {
    async read(start, target) {
      await file.read(start, target, unending(), "long");
    },
  };
}
