// Starts the gateway's HTTP server, polls the store, and shuts down gracefully.

import { once, setMaxListeners } from "node:events";
import { type Server, createServer } from "node:http";
import { isIPv6 } from "node:net";
import { fieldOf } from "#base/documents/parse-json.ts";
import { PlatformError, messageOf } from "#base/errors.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import type { WeightStore } from "#model/weights/store/store.ts";
import { storedFiles } from "#model/weights/store/stored-files.ts";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import {
  type GatewaySettings,
  longestRequestSeconds,
} from "#spec/settings/gateway-schema.ts";
import { createApp } from "./app.ts";
import { type Secrets, checkSecrets } from "./http/access.ts";
import { sendJson } from "./http/exchange.ts";
import { Catalog } from "./models/catalog.ts";
import { Replicas } from "./models/replicas.ts";
import { StoreWatcher } from "./models/store-watcher.ts";
import { UseNotes } from "./models/use-notes.ts";
import { Tokenizers } from "./prompts/tokenizers.ts";

const CHECK_INTERVAL_MS = 250;
/** Longer than the usual 60 s idle timeout of proxies, so that the proxy closes the connection first. */
const KEEP_ALIVE_MS = 65_000;
const MAX_CONNECTIONS = 10_000;

export interface GatewayStores {
  openObjects: (signal: AbortSignal) => Promise<ObjectStore>;
  openWeights: (
    weights: Route["weights"],
    signal: AbortSignal,
  ) => Promise<WeightStore>;
}

export interface GatewaySetup {
  host: string;
  /** 0 picks a free port. */
  port: number;
  /** Where KEDA reads each service's demand, with no token. */
  demandPort?: number;
  settings: GatewaySettings;
  secrets: Secrets;
  stores: GatewayStores;
  onListening: (url: string) => void;
}

function createLimitedServer(settings: GatewaySettings): Server {
  const receiveMs = Math.ceil(settings.receive_timeout_s * 1000);
  const server = createServer({
    headersTimeout: receiveMs,
    requestTimeout: receiveMs,
    connectionsCheckingInterval: CHECK_INTERVAL_MS,
    keepAliveTimeout: KEEP_ALIVE_MS,
  });
  server.maxConnections = MAX_CONNECTIONS;
  // Drops a client that never reads the response.
  return server.setTimeout(longestRequestSeconds(settings) * 1000);
}

async function listen(
  server: Server,
  host: string,
  port: number,
): Promise<string> {
  try {
    await once(server.listen(port, host), "listening");
  } catch (cause) {
    throw new PlatformError(
      `The gateway cannot listen on ${host}, port ${port}: ${messageOf(cause)}.`,
      { fix: "Choose another --port or --host.", cause },
    );
  }
  const address = server.address();
  const bound = typeof address === "object" ? address?.port : port;
  return `http://${isIPv6(host) ? `[${host}]` : host}:${bound}`;
}

async function drain(server: Server, limitMs: number): Promise<void> {
  const sweep = setInterval(
    () => server.closeIdleConnections(),
    CHECK_INTERVAL_MS,
  );
  const deadline = setTimeout(() => server.closeAllConnections(), limitMs);
  server.prependListener("request", (_request, response) =>
    response.setHeader("connection", "close"),
  );
  await once(server.close(), "close");
  clearInterval(sweep);
  clearTimeout(deadline);
}

/** Serves until the signal fires, and then finishes the requests in progress. */
export async function serveGateway(
  setup: GatewaySetup,
  { signal: stopping, progress }: Supervision,
): Promise<void> {
  const { settings, secrets, stores } = setup;
  checkSecrets(secrets, setup.host);
  if (secrets.secret === undefined) {
    progress.note(
      "warning: PADDOCK_GATEWAY_SECRET is not set, so only this process can accept votes on the battles that it starts.",
    );
  }

  // The store gets its own signal: it must stay open after the stop signal, to save votes in flight.
  const lifetime = new AbortController();
  const { signal } = lifetime;
  setMaxListeners(0, signal);
  const store = await stores.openObjects(signal);
  const catalog = new Catalog(
    new Tokenizers(settings.max_tokenizers),
    async (weights) => storedFiles(await stores.openWeights(weights, signal)),
    progress,
  );
  const watcher = new StoreWatcher(store, catalog, { signal, progress });
  const useNotes = new UseNotes(store, { signal, progress });
  const replicas = new Replicas(settings);
  const listener = createApp(
    { store, watcher, useNotes, replicas, settings, secrets },
    { signal, progress },
  );
  const server = createLimitedServer(settings);
  server.on("request", listener);

  const demand = createLimitedServer(settings).on(
    "request",
    ({ url = "" }, response) => {
      const service = url.replace("/demand/", "");
      const least =
        Number(fieldOf(watcher.routing.value?.least_demand, service)) || 0;
      sendJson(response, 200, {
        requests: Math.max(least, replicas.requestsFor(service)),
      });
    },
  );
  if (setup.demandPort !== undefined) {
    await listen(demand.unref(), setup.host, setup.demandPort);
  }

  setup.onListening(await listen(server, setup.host, setup.port));
  try {
    await Promise.race([
      watcher.watch(settings.poll_s * 1000),
      useNotes.keepWriting(settings.poll_s * 1000),
      stopping.aborted || once(stopping, "abort"),
    ]);
  } finally {
    progress.note("Finishing the open requests.");
    await drain(server, longestRequestSeconds(settings) * 1000);
    demand.close().closeAllConnections();
    await useNotes.write();
    lifetime.abort();
  }
}
