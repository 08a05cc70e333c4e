// Sends a request to whichever version an id or a name means now.

import { setTimeout as sleep } from "node:timers/promises";
import type { Exchange } from "../http/exchange.ts";
import { HttpError, notYet } from "../http/http-error.ts";
import { drawMember } from "./matchmaking.ts";
import type { StoreWatcher } from "./store-watcher.ts";
import type { Version } from "./version.ts";
import type { Waker } from "./waker.ts";

const ROUTING_WAIT_MS = 2000;

interface Dependencies {
  watcher: StoreWatcher;
  waker: Waker;
}

export class Router {
  readonly #deps: Dependencies;

  constructor(deps: Dependencies) {
    this.#deps = deps;
  }

  /** If the version fails before its first word because it has stopped, this asks whatever the name then means. */
  async ask<T>(
    model: string,
    exchange: Exchange,
    askVersion: (version: Version) => Promise<T>,
  ): Promise<T> {
    const { watcher, waker } = this.#deps;
    const { catalog } = watcher;
    const idle = catalog.idleNamed(model);
    if (idle) {
      throw await waker.wake(idle);
    }
    const version = drawMember(catalog.resolve(model).members);
    if (version === undefined) {
      throw notYet(model, "Its next version is starting. Try again.");
    }
    try {
      return await askVersion(version);
    } catch (error) {
      if (
        !(error instanceof HttpError) ||
        error.status !== 502 ||
        exchange.response.headersSent
      ) {
        throw error;
      }
      await Promise.race([
        watcher.refresh(),
        sleep(ROUTING_WAIT_MS, undefined, { ref: false }),
      ]);
      const isStillRouted =
        !catalog.idleNamed(model) &&
        catalog
          .resolve(model)
          .members.some(
            ({ id, service }) =>
              id === version.id && service === version.service,
          );
      if (isStillRouted) {
        throw error;
      }
      return this.ask(model, exchange, askVersion);
    }
  }
}
