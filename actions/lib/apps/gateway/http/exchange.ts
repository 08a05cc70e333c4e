// What a handler has of its client, and the two ways to answer it.

import { hash } from "node:crypto";
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { encode } from "eventsource-encoder";
import type { Json } from "#base/documents/parse-json.ts";
import type { Caller } from "./access.ts";

/** What a request has cost, for the metrics and its key's limit. A battle's has no name and no version. */
export interface Account {
  labels: Record<"name" | "version" | "key", string>;
  inputTokens: number;
  outputTokens: number;
  /** When a stream's first piece was sent, by `performance.now()`. */
  firstMs?: number;
  /** True while it waits for a service's first pod. */
  isHeld: boolean;
}

export interface Exchange {
  caller: Caller;
  account: Account;
  response: ServerResponse;
  /** Fires when the client leaves or the time is up. */
  signal: AbortSignal;
  /** Starts the time limit again. */
  extend: () => void;
  streams: boolean;
}

export const STREAM_HEADERS = {
  "content-type": "text/event-stream",
  // Otherwise nginx holds the events back.
  "x-accel-buffering": "no",
};

export function sendJson(
  response: ServerResponse,
  status: number,
  body: unknown,
): void {
  response.statusCode = status;
  response
    .setHeader("content-type", "application/json")
    .end(JSON.stringify(body));
}

/** A server-sent event. */
export function writeEvent(
  response: ServerResponse,
  data: string,
  name?: string,
): void {
  if (!response.headersSent) {
    response.writeHead(200, STREAM_HEADERS);
  }
  if (!response.writableEnded) {
    response.write(encode({ event: name, data }));
  }
}

/** Does nothing unless the client asked for a stream. */
export function sendEvent(
  { response, streams, extend, account }: Exchange,
  event: object,
): void {
  if (streams) {
    account.firstMs ??= performance.now();
    writeEvent(response, JSON.stringify(event));
    extend();
  }
}

/** Resolves once a client that has fallen behind has read on. */
export function drained({
  response,
  signal,
}: Exchange): Promise<unknown> | undefined {
  return response.writableNeedDrain
    ? once(response, "drain", { signal })
    : undefined;
}

/** vLLM shares a prefix cache only among requests with the same salt, so no key can time what another has asked. */
export function withSalt(body: Json, { sha256 }: Caller): Json {
  const own = body["cache_salt"];
  return sha256
    ? {
        ...body,
        cache_salt: own
          ? hash("sha256", JSON.stringify([sha256, own]))
          : sha256,
      }
    : body;
}
