// Limits on request rate, body size, concurrency and time.

import type { IncomingMessage, ServerResponse } from "node:http";
import * as z from "zod";
import { decodeStrictly, encodingOf } from "#base/documents/decode.ts";
import { parseToFirstError } from "#base/documents/first-error.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { excerpt } from "#base/documents/printable.ts";
import { pathText } from "#base/documents/problem.ts";
import { KIB, MINUTE_MS } from "#base/units.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { HttpError } from "./http-error.ts";

const MAX_MESSAGE_LENGTH = 300;

/** A client can forge the start of X-Forwarded-For, so only the entries that trusted proxies added are used. */
function addressOf(request: IncomingMessage, proxies: number): string {
  const forwarded =
    proxies === 0
      ? undefined
      : request.headersDistinct["x-forwarded-for"]?.join(",").split(",");
  return forwarded?.at(-proxies)?.trim() ?? request.socket.remoteAddress ?? "";
}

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

export class Limits {
  /** The number of requests in progress. */
  running = 0;
  readonly #settings: GatewaySettings;
  readonly #requests = new Map<string, number>();
  #minuteEndMs = 0;

  constructor(settings: GatewaySettings) {
    this.#settings = settings;
  }

  countRequest(request: IncomingMessage): void {
    const { requests_per_minute: limit, trusted_proxies } = this.#settings;
    const now = performance.now();
    if (now >= this.#minuteEndMs) {
      this.#requests.clear();
      this.#minuteEndMs = now + MINUTE_MS;
    }
    const address = addressOf(request, trusted_proxies);
    const count = (this.#requests.get(address) ?? 0) + 1;
    this.#requests.set(address, count);
    if (count > limit) {
      const seconds = Math.ceil((this.#minuteEndMs - now) / 1000);
      throw new HttpError(
        429,
        `This address has sent more than ${limit} requests in a minute.`,
        `Wait ${seconds} s, or raise gateway.requests_per_minute.`,
        {
          headers: { "retry-after": String(seconds) },
          code: "rate_limit_exceeded",
        },
      );
    }
  }

  async readBody<T>(
    request: IncomingMessage,
    schema: z.ZodType<T>,
  ): Promise<T> {
    if (
      !/^application\/json\s*(;|$)/i.test(request.headers["content-type"] ?? "")
    ) {
      throw new HttpError(
        415,
        "The request's Content-Type is not JSON.",
        "Send Content-Type: application/json.",
      );
    }
    const bytes = await readBytes(request, this.#settings.max_body_kib);
    const fix = "See /openapi.json for this route's request schema.";
    const text =
      encodingOf(bytes) === "utf-8" ? decodeStrictly(bytes) : undefined;
    const json = parseJson(text ?? "", z.unknown());
    if (json === undefined) {
      throw new HttpError(400, "The body is not JSON in UTF-8.", fix);
    }
    const result = parseToFirstError(schema, json);
    if ("data" in result) {
      return result.data;
    }
    const { issue } = result;
    const keys = issue.code === "unrecognized_keys" ? issue.keys : [];
    const param = excerpt(
      pathText([...issue.path, ...keys.slice(0, 1)]),
      MAX_MESSAGE_LENGTH,
    );
    throw new HttpError(
      400,
      `${param || "The body"}: ${excerpt(issue.message, MAX_MESSAGE_LENGTH)}.`,
      fix,
      { param: param || undefined },
    );
  }

  /**
   * Aborts the signal on timeout or when the client disconnects, and rejects at once without
   * waiting for `work`. A stream calls `extend` for each event, which starts the time again.
   */
  async run<T>(
    response: ServerResponse,
    work: (signal: AbortSignal, extend: () => void) => Promise<T> | T,
  ): Promise<T> {
    const { max_concurrent, timeout_s } = this.#settings;
    if (this.running >= max_concurrent) {
      throw new HttpError(
        503,
        `The gateway is already working on ${max_concurrent} requests.`,
        "Try again, or raise gateway.max_concurrent.",
        { headers: { "retry-after": "1" } },
      );
    }
    const controller = new AbortController();
    const aborted = new Promise<never>((_resolve, reject) => {
      controller.signal.addEventListener("abort", () =>
        reject(controller.signal.reason),
      );
    });
    const leave = (): void =>
      controller.abort(new HttpError(499, "The client has left.", ""));
    const timeOut = (): void =>
      controller.abort(
        new HttpError(
          504,
          `The request timed out after ${timeout_s} s.`,
          "Try again, stream a long reply, or raise gateway.timeout_s. A vote that is sent twice counts once.",
        ),
      );
    const timer = setTimeout(timeOut, timeout_s * 1000);
    response.once("close", leave);
    this.running += 1;
    try {
      const extend = (): void => void timer.refresh();
      return await Promise.race([work(controller.signal, extend), aborted]);
    } catch (error) {
      // Cancels the request's other calls to models.
      leave();
      throw error;
    } finally {
      this.running -= 1;
      response.off("close", leave);
      clearTimeout(timer);
    }
  }
}
