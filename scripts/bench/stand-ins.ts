// A Hub that generates its model's bytes, and a store that discards what it is sent.

import { createHash } from "node:crypto";
import { once } from "node:events";
import {
  type IncomingMessage,
  type RequestListener,
  type ServerResponse,
  createServer,
} from "node:http";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { sumBy } from "es-toolkit";
import { MIB } from "#base/units.ts";
import { type Model, headerOf, sizeOf } from "../../test/support/models.ts";
import { type Fault, proxyTo } from "../../test/support/proxy.ts";
import { relay } from "../../test/support/relay.ts";
import { weightPool } from "./large-model.ts";

const COMMIT = "a".repeat(40);
/** After being idle, a throttled link sends a burst of at most this long's worth of bytes. */
const BURST_MS = 20;
const REQUESTS_PER_FAULT = 20;

export interface Server {
  url: string;
  stop: () => void;
}

export async function listen(
  handler: RequestListener,
  host = "127.0.0.1",
  port = 0,
): Promise<Server> {
  const server = createServer(handler);
  await once(server.listen(port, host), "listening");
  const address = server.address();
  return {
    url: `http://${host}:${typeof address === "object" ? address?.port : ""}`,
    stop: () => server.close().closeAllConnections(),
  };
}

/** A proxy that fails every twentieth request, with each of `faults` in turn. */
export function startProxy(
  target: string,
  faults: readonly Fault[],
): Promise<Server> {
  let requests = 0;
  return listen(
    proxyTo(target, () =>
      (requests += 1) % REQUESTS_PER_FAULT === 0
        ? faults[(requests / REQUESTS_PER_FAULT) % faults.length]
        : undefined,
    ),
  );
}

interface GeneratedFile {
  name: string;
  /** The file's first bytes. The rest is the pool of weights, repeated. */
  head: Uint8Array;
  size: number;
  sha256: string;
}

function* bytesOf(
  { head }: Pick<GeneratedFile, "head">,
  pool: Uint8Array,
  start: number,
  end: number,
): Generator<Uint8Array> {
  for (let position = start; position < end;) {
    const rest =
      position < head.length
        ? head.subarray(position)
        : pool.subarray((position - head.length) % pool.length);
    const piece = rest.subarray(0, Math.min(MIB, end - position));
    yield piece;
    position += piece.length;
  }
}

function generateFiles(
  { config, tensors }: Model,
  shards: number,
  pool: Uint8Array,
): GeneratedFile[] {
  const fileOf = (
    name: string,
    head: Uint8Array,
    dataBytes = 0,
  ): GeneratedFile => {
    const size = head.length + dataBytes;
    const hash = createHash("sha256");
    for (const piece of bytesOf({ head }, pool, 0, size)) {
      hash.update(piece);
    }
    return { name, head, size, sha256: hash.digest("hex") };
  };
  const shardBytes = sumBy(tensors, sizeOf) / shards;
  let end = 0;
  const weight_map = Object.fromEntries(
    tensors.map((tensor) => {
      end += sizeOf(tensor);
      const shard = Math.ceil((end - sizeOf(tensor) / 2) / shardBytes);
      return [tensor.name, `model-${shard}-of-${shards}.safetensors`];
    }),
  );
  return [
    fileOf("config.json", Buffer.from(JSON.stringify(config))),
    fileOf(
      "model.safetensors.index.json",
      Buffer.from(JSON.stringify({ metadata: {}, weight_map })),
    ),
    ...[...new Set(Object.values(weight_map))].map((name) => {
      const { header, dataBytes } = headerOf(
        tensors.filter((tensor) => weight_map[tensor.name] === name),
      );
      return fileOf(name, header, dataBytes);
    }),
  ];
}

export interface GeneratedRepo {
  files: readonly GeneratedFile[];
  pool: Uint8Array;
}

export function generateRepo(model: Model, shards: number): GeneratedRepo {
  const pool = weightPool();
  return { files: generateFiles(model, shards, pool), pool };
}

export interface Link {
  /** Bytes a second, over all connections. */
  rate?: number;
  /** Puts a proxy with these faults in front of the downloads. */
  faults?: readonly Fault[];
}

/** Like the Hub, it redirects downloads to a second host. */
export async function startGeneratedHub(
  { files, pool }: GeneratedRepo,
  { rate = Infinity, faults }: Link = {},
): Promise<Server> {
  let freeAt = 0;
  async function* throttled(
    pieces: Iterable<Uint8Array>,
  ): AsyncGenerator<Uint8Array> {
    for (const piece of pieces) {
      freeAt =
        Math.max(freeAt, performance.now() - BURST_MS) +
        (1000 * piece.length) / rate;
      if (freeAt > performance.now()) {
        await sleep(freeAt - performance.now());
      }
      yield piece;
    }
  }

  const sendFile = (
    { method, headers: { range } }: IncomingMessage,
    response: ServerResponse,
    file: GeneratedFile,
  ): void => {
    const [start = 0, asked = Infinity] =
      range?.match(/\d+/g)?.map(Number) ?? [];
    const end = Math.min(file.size, asked + 1);
    response.writeHead(range ? 206 : 200, {
      "content-length": end - start,
      ...(range && {
        "content-range": `bytes ${start}-${end - 1}/${file.size}`,
      }),
    });
    relay(
      Readable.from(
        throttled(method === "HEAD" ? [] : bytesOf(file, pool, start, end)),
        { highWaterMark: 1 },
      ),
      response,
    );
  };
  const fileAt = (path = ""): GeneratedFile | undefined =>
    files.find(({ name }) => path.endsWith(`/${name}`));
  const cdn = await listen((request, response) => {
    const file = fileAt(request.url);
    return file
      ? sendFile(request, response, file)
      : response.writeHead(404).end();
  });
  const front = faults ? await startProxy(cdn.url, faults) : cdn;
  const server = await listen((request, response) => {
    const { pathname } = new URL(request.url ?? "", "http://127.0.0.1");
    const file = fileAt(pathname);
    if (file) {
      response.writeHead(302, {
        location: `${front.url}/${file.name}`,
        "x-linked-etag": `"${file.sha256}"`,
        "x-linked-size": file.size,
        "x-repo-commit": COMMIT,
      });
      response.end();
      return;
    }
    const tree = files.map(({ name, size, sha256 }) => ({
      type: "file",
      path: name,
      size,
      oid: COMMIT,
      lfs: { oid: sha256, size, pointerSize: 135 },
    }));
    const info = {
      id: "Org/Model",
      sha: COMMIT,
      siblings: files.map(({ name }) => ({ rfilename: name })),
    };
    response
      .writeHead(200, { "content-type": "application/json" })
      .end(JSON.stringify(pathname.includes("/tree/") ? tree : info));
  });
  return {
    url: server.url,
    stop: () => [server, front, cdn].forEach((each) => each.stop()),
  };
}

/** Enough of S3 for one transfer. It keeps only the small files that are read back. */
export function startSink(): Promise<Server> {
  const kept = new Map<string, string>();
  return listen((request, response) => {
    const { pathname, searchParams: query } = new URL(
      request.url ?? "",
      "http://127.0.0.1",
    );
    const answer = (body = ""): void =>
      void response
        .writeHead(200, {
          etag: '"0"',
          "x-amz-checksum-algorithm": "CRC32",
          "x-amz-checksum-type": "FULL_OBJECT",
        })
        .end(body);
    if (
      query.has("uploads") ||
      query.has("uploadId") ||
      query.has("list-type")
    ) {
      request
        .resume()
        .on("end", () =>
          answer("<Result><Name>sink</Name><UploadId>1</UploadId></Result>"),
        );
    } else if (request.method === "PUT") {
      void text(request).then((body) => kept.set(pathname, body) && answer());
    } else {
      answer(kept.get(pathname));
    }
  });
}
