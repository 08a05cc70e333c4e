// Sends a request to one of its service's replicas, to another if that fails, or holds it until there is one.

import { setTimeout as sleep } from "node:timers/promises";
import { memoize } from "es-toolkit";
import type { Json } from "#base/documents/parse-json.ts";
import { TransientError } from "#base/errors.ts";
import { connectsAnew } from "#base/io/json-post.ts";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import type { Exchange } from "../http/exchange.ts";
import { HttpError } from "../http/http-error.ts";
import { prefixesOf } from "./affinity.ts";
import { Demand } from "./demand.ts";
import { type Pod, Pods } from "./pods.ts";
import type { Version } from "./version.ts";

const TRIES = 3;
const HOLD_POLL_MS = 250;
const RETRY_AFTER_S = "30";

export interface Visit extends Pick<Exchange, "signal" | "extend" | "account"> {
  request: Json;
  /** True once the client has a piece of the reply, which no other replica could continue. */
  hasBegun: () => boolean;
}

type Work<T> = (replica: Version) => Promise<T>;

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

  countRefusal(route: Route): void {
    this.#demandOf(route)?.countRefusal();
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
    const refusal = (cause: string): HttpError =>
      new HttpError(
        503,
        `${route.id} has no replica yet, and ${cause}.`,
        "One is starting. Try again.",
        {
          headers: { "retry-after": RETRY_AFTER_S },
        },
      );
    if (this.#held >= max_held) {
      throw refusal(`${max_held} requests are waiting already`);
    }
    const endMs = performance.now() + hold_s * 1000;
    this.#held += 1;
    account.isHeld = true;
    try {
      while (!(await this.#answers(pods))) {
        if (performance.now() >= endMs) {
          throw refusal(`this request has waited for ${hold_s} s`);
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

  async #answers(pods: Pods): Promise<boolean> {
    await pods.refresh();
    const answers = await Promise.all(
      pods.list.map(({ origin }) => isHealthy(origin)),
    );
    return answers.includes(true);
  }

  async #tryEach<T>(
    version: Version,
    visit: Visit,
    work: Work<T>,
    mayHold: boolean,
  ): Promise<T> {
    const { route } = version;
    const pods = this.#podsOf(route);
    await pods?.refresh();
    if (pods?.list.length === 0 && mayHold) {
      await this.#hold(route, pods, visit);
    }
    const cache = `${route.endpoint.model} ${visit.account.labels.key}`;
    const prefixes = pods && prefixesOf(visit.request, cache);
    const tried = new Set<Pod>();
    for (let tries = 1; ; tries += 1) {
      const pod = prefixes && pods.pick(prefixes, tried);
      // Behind a single address, only a new connection can reach another replica.
      const replica = pod
        ? version.at(pod.origin)
        : { ...version, dispatcher: tries > 1 ? connectsAnew : undefined };
      const load = pod ?? { open: 0, failedMs: 0 };
      load.open += 1;
      try {
        return await work(replica);
      } catch (error) {
        if (!(error instanceof TransientError) || visit.hasBegun()) {
          throw error;
        }
        load.failedMs = performance.now();
        const isLast =
          tries >= TRIES ||
          (pod && tried.add(pod).size >= (pods?.list.length ?? 0));
        if (isLast && pods && mayHold && !(await this.#answers(pods))) {
          await this.#hold(route, pods, visit);
          return await this.#tryEach(version, visit, work, false);
        }
        if (isLast) {
          throw error;
        }
      } finally {
        load.open -= 1;
      }
    }
  }

  async ask<T>(version: Version, visit: Visit, work: Work<T>): Promise<T> {
    const demand = this.#demandOf(version.route);
    if (demand === undefined) {
      return work(version);
    }
    demand.count(1);
    try {
      return await this.#tryEach(
        version,
        visit,
        work,
        version.route.replicas?.min === 0,
      );
    } finally {
      demand.count(-1);
    }
  }
}
