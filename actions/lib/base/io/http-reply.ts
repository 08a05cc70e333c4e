import type { Dispatcher } from "undici";

export function headerOf(
  reply: Dispatcher.ResponseData,
  name: string,
): string | undefined {
  return [reply.headers[name]].flat()[0];
}

export function isTransient(status: number): boolean {
  return status === 408 || status === 429 || status >= 500;
}

/** Retry-After is in seconds, or a date. */
export function requestedWaitMs(reply: Dispatcher.ResponseData): number {
  const limit = reply.statusCode === 429 ? headerOf(reply, "ratelimit") : "";
  const after =
    /\bt=(\d+)/.exec(limit ?? "")?.[1] ?? headerOf(reply, "retry-after") ?? "";
  const waitMs = /^[\d.]+$/.test(after)
    ? Number(after) * 1000
    : Date.parse(after) - Date.now();
  return waitMs > 0 ? waitMs : 0;
}

/** Proxy URLs for requests to the internet. An empty string means no proxy. */
export interface Proxies {
  httpProxy: string;
  httpsProxy: string;
}
