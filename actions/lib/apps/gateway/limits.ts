// What one client may cost the gateway.

import type { IncomingMessage, ServerResponse } from "node:http";
import * as z from "zod";
import { decode } from "#base/documents/decode.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { excerpt } from "#base/documents/printable.ts";
import { pathText } from "#base/documents/problem.ts";
import { KIB, MINUTE_MS } from "#base/units.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { Refusal } from "./refusal.ts";

const LONGEST_PROBLEM = 300;

/** A client can write the start of X-Forwarded-For, so only the entries that proxies added count. */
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
    const take = (chunk: Buffer): void => {
      size += chunk.length;
      chunks.push(chunk);
      if (size > kib * KIB) {
        request.off("data", take);
        reject(
          new Refusal(
            413,
            `The body is over the limit of ${kib} KiB.`,
            "Leave out the oldest messages, or raise gateway.max_body_kib.",
          ),
        );
      }
    };
    request
      .on("data", take)
      .on("end", () => resolve(Buffer.concat(chunks)))
      .on("error", () =>
        reject(new Refusal(400, "The body broke off.", "Send it again.")),
      );
  });
}

export class Limits {
  readonly #settings: GatewaySettings;
  readonly #requests = new Map<string, number>();
  #minuteEndMs = 0;
  #running = 0;

  constructor(settings: GatewaySettings) {
    this.#settings = settings;
  }

  get running(): number {
    return this.#running;
  }

  countRequest(request: IncomingMessage): void {
    const { requests_per_minute: most, trusted_proxies } = this.#settings;
    const now = performance.now();
    if (now >= this.#minuteEndMs) {
      this.#requests.clear();
      this.#minuteEndMs = now + MINUTE_MS;
    }
    const address = addressOf(request, trusted_proxies);
    const count = (this.#requests.get(address) ?? 0) + 1;
    this.#requests.set(address, count);
    if (count > most) {
      const seconds = Math.ceil((this.#minuteEndMs - now) / 1000);
      throw new Refusal(
        429,
        `This address has sent more than ${most} requests in a minute.`,
        `Wait ${seconds} s, or raise gateway.requests_per_minute.`,
        { "retry-after": String(seconds) },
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
      throw new Refusal(
        415,
        "The body is not marked as JSON.",
        "Send Content-Type: application/json.",
      );
    }
    const bytes = await readBytes(request, this.#settings.max_body_kib);
    const fix = "See /openapi.json for what this route takes.";
    const { text, encoding } = decode(bytes);
    const json =
      encoding === "utf-8" ? parseJson(text, z.unknown()) : undefined;
    if (json === undefined) {
      throw new Refusal(400, "The body is not JSON in UTF-8.", fix);
    }
    const result = schema.safeParse(json);
    if (result.success) {
      return result.data;
    }
    const { path = [], message = "" } = result.error.issues[0] ?? {};
    const place = pathText(path) || "The body";
    throw new Refusal(
      400,
      `${place}: ${excerpt(message, LONGEST_PROBLEM)}.`,
      fix,
    );
  }

  /** The signal fires at the deadline, or when the client leaves. Neither waits for `work` to notice. */
  async run<T>(
    response: ServerResponse,
    work: (signal: AbortSignal) => Promise<T> | T,
  ): Promise<T> {
    const { max_concurrent, timeout_s } = this.#settings;
    if (this.#running >= max_concurrent) {
      throw new Refusal(
        503,
        `The gateway is already working on ${max_concurrent} requests.`,
        "Try again, or raise gateway.max_concurrent.",
        { "retry-after": "1" },
      );
    }
    const ending = new AbortController();
    const ended = new Promise<never>((_resolve, reject) => {
      ending.signal.addEventListener("abort", () =>
        reject(ending.signal.reason),
      );
    });
    const end = (): void =>
      ending.abort(
        new Refusal(
          504,
          `There was no answer within ${timeout_s} s.`,
          "Try again. A vote that is sent twice counts once.",
        ),
      );
    const timer = setTimeout(end, timeout_s * 1000);
    response.once("close", end);
    this.#running += 1;
    try {
      return await Promise.race([work(ending.signal), ended]);
    } finally {
      this.#running -= 1;
      response.off("close", end);
      clearTimeout(timer);
    }
  }
}
