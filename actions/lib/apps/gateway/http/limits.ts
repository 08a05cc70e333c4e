// Limits on request rate, concurrency and time.

import type { IncomingMessage, ServerResponse } from "node:http";
import { MINUTE_MS } from "#base/units.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { HttpError } from "./http-error.ts";

const ADDRESS_LIMIT = 600;

/** A client can forge the start of X-Forwarded-For, so only the entries that trusted proxies added are used. */
function addressOf(request: IncomingMessage, proxies: number): string {
  const forwarded =
    proxies === 0
      ? undefined
      : request.headersDistinct["x-forwarded-for"]?.join(",").split(",");
  return forwarded?.at(-proxies)?.trim() ?? request.socket.remoteAddress ?? "";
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

  /** Failed sign-ins are counted apart, so that they do not use up the limit of users at the same address. */
  countRequest(
    request: IncomingMessage,
    kind: "requests" | "failed sign-ins",
  ): void {
    const { requests_per_minute: limit = ADDRESS_LIMIT, trusted_proxies } =
      this.#settings;
    const now = performance.now();
    if (now >= this.#minuteEndMs) {
      this.#requests.clear();
      this.#minuteEndMs = now + MINUTE_MS;
    }
    const address = `${kind} ${addressOf(request, trusted_proxies)}`;
    const count = (this.#requests.get(address) ?? 0) + 1;
    this.#requests.set(address, count);
    if (count > limit) {
      const seconds = Math.ceil((this.#minuteEndMs - now) / 1000);
      throw new HttpError(
        429,
        `This address has sent more than ${limit} ${kind} in a minute.`,
        `Wait ${seconds} s, or raise gateway.requests_per_minute.`,
        {
          headers: { "retry-after": String(seconds) },
          code: "rate_limit_exceeded",
        },
      );
    }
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
    let reject: (error: unknown) => void;
    const abort = (error: HttpError): void => {
      reject(error);
      controller.abort(error);
    };
    const leave = (): void =>
      abort(new HttpError(499, "The client has left.", ""));
    // A response also closes once it has been sent, and an abort is costly.
    const onClose = (): unknown => response.writableEnded || leave();
    const timeOut = (): void =>
      abort(
        new HttpError(
          504,
          `The request timed out after ${timeout_s} s.`,
          "Try again, stream a long reply, or raise gateway.timeout_s. A vote that is sent twice counts once.",
        ),
      );
    const timer = setTimeout(timeOut, timeout_s * 1000);
    response.on("close", onClose);
    this.running += 1;
    try {
      return await new Promise<T>((resolve, rejectWork) => {
        reject = rejectWork;
        if (response.destroyed) {
          leave();
        }
        const result = work(controller.signal, () => void timer.refresh());
        Promise.resolve(result).then(resolve, reject);
      });
    } catch (error) {
      // Cancels the request's other calls to models.
      leave();
      throw error;
    } finally {
      this.running -= 1;
      response.off("close", onClose);
      clearTimeout(timer);
    }
  }
}
