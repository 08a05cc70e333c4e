// What a handler has of its client, and the two ways to answer it.

import { once } from "node:events";
import type { ServerResponse } from "node:http";

export interface Exchange {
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
    response.write(`${name ? `event: ${name}\n` : ""}data: ${data}\n\n`);
  }
}

/** Does nothing unless the client asked for a stream. */
export function sendEvent(
  { response, streams, extend }: Exchange,
  event: object,
): void {
  if (streams) {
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
