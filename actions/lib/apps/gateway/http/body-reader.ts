import type { IncomingMessage } from "node:http";
import { Worker } from "node:worker_threads";
import { assetPath } from "#base/assets.ts";
import { type Remote, connectThread } from "#base/io/threads.ts";
import { KIB } from "#base/units.ts";
import type { BodyCalls } from "./body-worker.ts";
import { type Parsed, SMALL_BYTES, parseBody } from "./body.ts";
import { HttpError } from "./http-error.ts";
import type { Operation } from "./operations.ts";

function readBytes(request: IncomingMessage, kib: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    const onData = (chunk: Buffer): void => {
      size += chunk.length;
      chunks.push(chunk);
      if (size > kib * KIB) {
        request.off("data", onData);
        reject(
          new HttpError(
            413,
            `The body is over the limit of ${kib} KiB.`,
            "Leave out the oldest messages, or raise gateway.max_body_kib.",
          ),
        );
      }
    };
    request
      .on("data", onData)
      .on("end", () => resolve(Buffer.concat(chunks)))
      .on("error", () =>
        reject(new HttpError(400, "The body was cut off.", "Send it again.")),
      );
  });
}

export class BodyReader {
  readonly #maxKib: number;
  #thread: Remote<BodyCalls> | undefined;

  constructor(maxKib: number) {
    this.#maxKib = maxKib;
  }

  async read<T>(request: IncomingMessage, operation: Operation<T>): Promise<T> {
    if (
      !/^application\/json\s*(;|$)/i.test(request.headers["content-type"] ?? "")
    ) {
      throw new HttpError(
        415,
        "The request's Content-Type is not JSON.",
        "Send Content-Type: application/json.",
      );
    }
    const bytes = await readBytes(request, this.#maxKib);
    const parsed =
      bytes.length <= SMALL_BYTES
        ? parseBody(operation.body, bytes)
        : // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- The thread has the same schema for this path.
          ((await this.#connect().parse(operation.path, bytes)) as Parsed<T>);
    if ("data" in parsed) {
      return parsed.data;
    }
    throw new HttpError(
      400,
      parsed.message,
      "See /openapi.json for this route's request schema.",
      { param: parsed.param },
    );
  }

  #connect(): Remote<BodyCalls> {
    if (this.#thread === undefined) {
      const worker = new Worker(assetPath("body-worker.js"));
      this.#thread = connectThread<BodyCalls>(worker, {});
      worker.unref();
      worker.on("error", (error) => {
        this.#thread?.$close(error);
        this.#thread = undefined;
      });
    }
    return this.#thread;
  }
}
