// Server-sent events.

import type { ServerResponse } from "node:http";

export interface Events<Event> {
  hasBegun: () => boolean;
  send(event: Event): void;
}

/** What a handler has of its client. */
export interface Exchange<Event> {
  /** Fires when the client leaves or the time is up. */
  signal: AbortSignal;
  /** Set if the client asked for a stream. */
  events: Events<Event> | undefined;
}

/** A client that reads slowly holds at most one reply in memory, so this does not wait for it. */
function write(response: ServerResponse, data: string): void {
  if (!response.headersSent) {
    response.writeHead(200, {
      "content-type": "text/event-stream",
      // Otherwise nginx holds the events back.
      "x-accel-buffering": "no",
    });
  }
  if (!response.writableEnded) {
    response.write(`data: ${data}\n\n`);
  }
}

export function eventsTo(
  response: ServerResponse,
  onEvent: () => void,
): Events<object> {
  return {
    hasBegun: () => response.headersSent,
    send(event) {
      write(response, JSON.stringify(event));
      onEvent();
    },
  };
}

export function endEvents(response: ServerResponse, data: string): void {
  write(response, data);
  response.end();
}
