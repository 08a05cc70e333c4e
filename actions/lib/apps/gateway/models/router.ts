// Sends a request to whichever version an id or a name means now.

import { setTimeout as sleep } from "node:timers/promises";
import type { Json } from "#base/documents/parse-json.ts";
import { isBlendId } from "#pipeline/planner/blends.ts";
import type { Exchange } from "../http/exchange.ts";
import { HttpError, notYet } from "../http/http-error.ts";
import { affinityOf, placeOf } from "./affinity.ts";
import { drawMember } from "./matchmaking.ts";
import type { Metrics } from "./metrics.ts";
import { NO_REPLICA } from "./replicas.ts";
import type { StoreWatcher } from "./store-watcher.ts";
import type { UseNotes } from "./use-notes.ts";
import type { Version } from "./version.ts";
import type { Waker } from "./waker.ts";

const ROUTING_WAIT_MS = 2000;

interface Dependencies {
  watcher: StoreWatcher;
  waker: Waker;
  useNotes: UseNotes;
  metrics: Metrics;
}

export class Router {
  readonly #deps: Dependencies;

  constructor(deps: Dependencies) {
    this.#deps = deps;
  }

  /** If the version fails before its first byte, this asks the other side of its canary, or whatever has replaced it by then. */
  async ask<T>(
    request: Json & { model: string },
    exchange: Exchange,
    askVersion: (version: Version) => Promise<T>,
    failed?: Version,
  ): Promise<T> {
    const { watcher, waker, useNotes, metrics } = this.#deps;
    const { catalog } = watcher;
    const { model } = request;
    const { caller, account } = exchange;
    const { id: target, members: all } = catalog.resolve(model, caller);
    const name = catalog.names.has(model)
      ? model
      : (catalog.namesOf(target)[0] ?? "");
    account.labels = { name, version: target, key: caller.key };
    const idle = catalog.idleNamed(model);
    if (idle?.members.length === 0) {
      throw await waker.wake(idle);
    }
    if (idle) {
      // It answers without the note, which only keeps its service from being stopped.
      waker.wake(idle).catch(() => undefined);
    }
    const isCanary = all.length > 1 && !isBlendId(target);
    const members = isCanary
      ? all.filter(({ id }) => id !== failed?.route.id)
      : all;
    const version = drawMember(
      members,
      isCanary ? () => placeOf(model, affinityOf(request)) : undefined,
    );
    if (version === undefined) {
      throw notYet(model, "Its next version is starting. Try again.");
    }
    useNotes.note(version.id);
    account.labels.version = version.id;
    try {
      const result = await askVersion(version);
      useNotes.noteOutcome(version.id, false);
      return result;
    } catch (error) {
      if (
        error instanceof HttpError &&
        (error.status === 502 ||
          error.status === 504 ||
          error.details.code === NO_REPLICA)
      ) {
        useNotes.noteOutcome(version.id, true);
      }
      const status =
        error instanceof HttpError &&
        !exchange.response.headersSent &&
        error.status;
      if (isCanary && !failed && (status === 502 || status === 503)) {
        metrics.countRequest(account, status);
        return this.ask(request, exchange, askVersion, version);
      }
      if (status !== 502) {
        throw error;
      }
      await Promise.race([
        watcher.refresh(),
        sleep(ROUTING_WAIT_MS, undefined, { ref: false }),
      ]);
      const isStillRouted = catalog
        .resolve(model, caller)
        .members.some(
          ({ id, service }) => id === version.id && service === version.service,
        );
      if (isStillRouted) {
        throw error;
      }
      return this.ask(request, exchange, askVersion);
    }
  }
}
