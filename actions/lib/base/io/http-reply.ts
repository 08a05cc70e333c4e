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

export function requestedWaitMs(reply: Dispatcher.ResponseData): number {
  const seconds =
    /\bt=(\d+)/.exec(headerOf(reply, "ratelimit") ?? "")?.[1] ??
    headerOf(reply, "retry-after");
  return reply.statusCode === 429 ? (Number(seconds) || 0) * 1000 : 0;
}

/** Proxy URLs for requests to the internet. An empty string means no proxy. */
export interface Proxies {
  httpProxy: string;
  httpsProxy: string;
}
