// Lets a request in: who sends it, whether that caller is within its limits, and what it has cost.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { type Caller, Callers, unauthorized } from "./http/access.ts";
import type { Account } from "./http/exchange.ts";
import { HttpError, isOpenAiPath } from "./http/http-error.ts";
import type { Limits } from "./http/limits.ts";
import type { Metrics } from "./models/metrics.ts";
import type { StoreWatcher } from "./models/store-watcher.ts";

interface Dependencies {
  settings: GatewaySettings;
  watcher: StoreWatcher;
  limits: Limits;
  metrics: Metrics;
}

export class Door {
  readonly #deps: Dependencies;
  readonly #callers: Callers;

  constructor(token: string | undefined, deps: Dependencies) {
    this.#deps = deps;
    this.#callers = new Callers(token);
  }

  /** The routing's keys replace those of the gateway's own settings, which it reads only as it starts. */
  #identify(request: IncomingMessage, needsKey: boolean): Caller | undefined {
    const { settings, watcher } = this.#deps;
    const keys = watcher.routing.value?.keys ?? settings.keys;
    return this.#callers.identify(request.headers, keys, needsKey);
  }

  admitOperator(request: IncomingMessage): void {
    if (this.#identify(request, false)?.key !== "") {
      this.#deps.limits.countRequest(request, "failed sign-ins");
      throw unauthorized("The operator's token");
    }
  }

  admit(request: IncomingMessage, path: string): Caller {
    const { settings, limits } = this.#deps;
    const caller = this.#identify(request, true);
    if (caller === undefined) {
      limits.countRequest(request, "failed sign-ins");
      throw unauthorized("The key or the token");
    }
    const isLimited = caller.key
      ? path.startsWith("/battles")
      : !isOpenAiPath(path) || settings.requests_per_minute !== undefined;
    if (isLimited) {
      limits.countRequest(request, "requests");
    }
    return caller;
  }

  /** Runs a request to a model within its key's limits, and counts it. */
  async charge<T>(
    { key, requests, tokens }: Caller,
    response: ServerResponse,
    work: (account: Account) => Promise<T>,
  ): Promise<T> {
    const { metrics } = this.#deps;
    const startMs = performance.now();
    const account = newAccount(key);
    let status = 200;
    metrics.open.add(account);
    try {
      tokens.admit(0, key, response);
      requests.admit(1, key, response);
      return await work(account);
    } catch (error) {
      status = error instanceof HttpError ? error.status : 500;
      throw error;
    } finally {
      tokens.spend(account.inputTokens + account.outputTokens);
      metrics.settle(account, status, startMs);
    }
  }
}

export function newAccount(key: string): Account {
  const labels = { name: "", version: "", key };
  return { labels, inputTokens: 0, outputTokens: 0, isHeld: false };
}
