import { once } from "node:events";
import {
  createServer,
  type IncomingMessage,
  type ServerResponse,
} from "node:http";
import { createServer as createTlsServer } from "node:https";
import { onTestFinished } from "vitest";

/** Serves on loopback until the test ends, and gives the URL. */
export async function serve(
  handle: (request: IncomingMessage, response: ServerResponse) => unknown,
  tls?: { key: string; cert: string },
  { host = "127.0.0.1", port = 0 } = {},
) {
  const server = tls ? createTlsServer(tls) : createServer();
  server.on("request", (request, response) => void handle(request, response));
  await once(server.listen(port, host), "listening");
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });
  const address = server.address();
  return `${tls ? "https" : "http"}://${host}:${typeof address === "object" ? address?.port : ""}`;
}

export function sendJson(
  response: ServerResponse,
  value: unknown,
  status = 200,
) {
  response
    .writeHead(status, { "content-type": "application/json" })
    .end(JSON.stringify(value));
}
