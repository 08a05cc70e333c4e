// Counts each service's demand, and holds a request until its service has a pod.

import { setTimeout as sleep } from "node:timers/promises";
import { memoize } from "es-toolkit";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { HttpError } from "../http/http-error.ts";
import { Demand } from "./demand.ts";
import { Pods } from "./pods.ts";
import { type Visit, type Work, mayRetry, tryEach } from "./failover.ts";
import type { Version } from "./version.ts";

/** The code of the error for a request that has waited in vain. */
export const NO_REPLICA = "model_unavailable";
const HOLD_POLL_MS = 250;
const RETRY_AFTER_S = "30";

/** A gateway outside the cluster finds no pods in DNS, and has only the service's own address. */
async function answers({ endpoint }: Route, pods: Pods): Promise<boolean> {
  await pods.refresh();
  const origins = pods.list.map(({ origin }) => origin);
  const all = await Promise.all(
    (origins.length > 0 ? origins : [endpoint.url]).map(isHealthy),
  );
  return all.includes(true);
}

export class Replicas {
  readonly #settings: GatewaySettings;
  readonly #podsAt = memoize((url: string) => new Pods(url));
  readonly #demand = new Map<string, Demand>();
  #held = 0;

  constructor(settings: GatewaySettings) {
    this.#settings = settings;
  }

  #demandOf({ replicas }: Route): Demand | undefined {
    if (replicas && !this.#demand.has(replicas.service)) {
      this.#demand.set(
        replicas.service,
        new Demand(this.#settings.poll_s * 1000),
      );
    }
    return replicas && this.#demand.get(replicas.service);
  }

  requestsFor(service: string): number {
    return this.#demand.get(service)?.requests ?? 0;
  }

  #podsOf({ replicas }: Route): Pods | undefined {
    return replicas?.url === undefined ? undefined : this.#podsAt(replicas.url);
  }

  /** For a range, its ready pods. */
  async countOf(route: Route): Promise<number> {
    const pods =
      route.replicas?.min === undefined ? undefined : this.#podsOf(route);
    await pods?.refresh();
    return pods?.list.length ?? route.replicas?.max ?? 1;
  }

  isAtZero(route: Route): boolean {
    const pods = route.replicas?.min === 0 ? this.#podsOf(route) : undefined;
    void pods?.refresh();
    return pods?.list.length === 0;
  }

  /** Returns once a pod answers. The name of a pod that has gone may resolve for a while yet. */
  async #hold(route: Route, pods: Pods, visit: Visit): Promise<void> {
    const { hold_s, max_held } = this.#settings;
    const { account, signal, extend } = visit;
    const refusal = (cause: string, code?: string): HttpError =>
      new HttpError(
        503,
        `${route.id} has no replica yet, and ${cause}.`,
        "One is starting. Try again.",
        {
          headers: { "retry-after": RETRY_AFTER_S },
          code,
        },
      );
    if (this.#held >= max_held) {
      throw refusal(`${max_held} requests are waiting already`);
    }
    const endMs = performance.now() + hold_s * 1000;
    this.#held += 1;
    account.isHeld = true;
    try {
      while (!(await answers(route, pods))) {
        if (performance.now() >= endMs) {
          throw refusal(`this request has waited for ${hold_s} s`, NO_REPLICA);
        }
        extend();
        await sleep(HOLD_POLL_MS);
        signal.throwIfAborted();
      }
    } finally {
      this.#held -= 1;
      account.isHeld = false;
    }
  }

  async #askPods<T>(version: Version, visit: Visit, work: Work<T>): Promise<T> {
    const { route } = version;
    const pods = this.#podsOf(route);
    const ask = (): Promise<T> => tryEach(version, pods, visit, work);
    await pods?.refresh();
    // A range with a min above 0 has no pod either, if it was at zero until that edit.
    if (!pods || route.replicas?.min === undefined || route.is_down) {
      return ask();
    }
    if (pods.list.length > 0) {
      try {
        return await ask();
      } catch (error) {
        if (!mayRetry(error, visit) || (await answers(route, pods))) {
          throw error;
        }
      }
    }
    await this.#hold(route, pods, visit);
    return ask();
  }

  async ask<T>(version: Version, visit: Visit, work: Work<T>): Promise<T> {
    const demand = this.#demandOf(version.route);
    if (demand === undefined) {
      return work(version);
    }
    demand.count(1);
    try {
      return await this.#askPods(version, visit, work);
    } finally {
      demand.count(-1);
    }
  }
}
