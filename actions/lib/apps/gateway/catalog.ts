// What can be served now: the routing snapshot, less the models whose tokenizers are not at hand.

import pMap from "p-map";
import { explain } from "#base/errors.ts";
import type { Progress } from "#base/progress.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import type { Route, Routing } from "#pipeline/arena/leaderboard/routing.ts";
import { Replier } from "#serving/replies/replier.ts";
import type { Contender, Member } from "./matchmaking.ts";

const PARALLEL_LOADS = 4;

export interface Speaker extends Member {
  replier: Replier;
}

export interface Offer extends Contender<Speaker> {
  name: string;
  type: "basic" | "blend";
}

type LoadTokenizer = (weights: Route["weights"]) => Promise<ModelTokenizer>;

export class Catalog {
  offers: ReadonlyMap<string, Offer> = new Map();
  /** Deployed, but not among the offers. */
  waiting: ReadonlySet<string> = new Set();
  /** Each tokenizer of the first snapshot has been tried, and something can be served if anything is deployed. */
  isReady = false;
  readonly #load: LoadTokenizer;
  readonly #progress: Progress;
  readonly #tokenizers = new Map<string, ModelTokenizer>();
  readonly #noted = new Set<string>();
  #repliers = new WeakMap<Route, Replier>();
  #routing: Routing | undefined;
  #isLoading = false;

  constructor(load: LoadTokenizer, progress: Progress) {
    this.#load = load;
    this.#progress = progress;
  }

  get tokenizerCount(): number {
    return this.#tokenizers.size;
  }

  /** Takes effect at once for all that needs no new tokenizer. Each call tries the missing ones again. */
  async follow(routing: Routing): Promise<void> {
    if (routing !== this.#routing) {
      this.#routing = routing;
      this.#repliers = new WeakMap();
      this.#noted.clear();
      this.#rebuild();
    }
    if (this.#isLoading) {
      return;
    }
    this.#isLoading = true;
    const missing = new Map(
      routing.models
        .filter(({ weights }) => !this.#tokenizers.has(weights.url))
        .map((route) => [route.weights.url, route]),
    );
    await pMap(missing.values(), (route) => this.#fetch(route), {
      concurrency: PARALLEL_LOADS,
    });
    this.#isLoading = false;
    this.isReady ||= this.offers.size > 0 || this.waiting.size === 0;
  }

  async #fetch({ id, weights }: Route): Promise<void> {
    try {
      this.#tokenizers.set(weights.url, await this.#load(weights));
      this.#rebuild();
    } catch (error) {
      this.#warn(id, error);
    }
  }

  #warn(id: string, error: unknown): void {
    if (!this.#noted.has(id)) {
      this.#noted.add(id);
      const { message, fix } = explain(error);
      this.#progress.warn(`${id} cannot be served. ${message} ${fix}`);
    }
  }

  #replierOf(route: Route): Replier | undefined {
    const { endpoint, reward, weights } = route;
    const tokenizer = this.#tokenizers.get(weights.url);
    if (tokenizer !== undefined && !this.#repliers.has(route)) {
      try {
        const target = { endpoint, submission: route, tokenizer, reward };
        this.#repliers.set(route, new Replier(target));
      } catch (error) {
        this.#warn(route.id, error);
      }
    }
    return this.#repliers.get(route);
  }

  #rebuild(): void {
    const { models = [], blends = [] } = this.#routing ?? {};
    const used = new Set(models.map(({ weights }) => weights.url));
    for (const url of this.#tokenizers.keys()) {
      if (!used.has(url)) {
        this.#tokenizers.delete(url);
      }
    }

    const repliers = new Map(
      models.map((route) => [route.id, this.#replierOf(route)]),
    );
    const deployed = [
      ...models.map(({ id, name }) => ({
        id,
        name,
        type: "basic" as const,
        members: [{ id, weight: 1 }],
      })),
      ...blends.map((blend) => ({ ...blend, type: "blend" as const })),
    ];
    const offers = new Map<string, Offer>();
    const waiting = new Set<string>();
    for (const entry of deployed) {
      const wanted = entry.members.filter(({ weight }) => weight > 0);
      const members = wanted.flatMap((member) => {
        const replier = repliers.get(member.id);
        return replier ? { ...member, replier } : [];
      });
      // Without one of its members, a blend would be rated as something that it is not.
      if (members.length > 0 && members.length === wanted.length) {
        offers.set(entry.id, { ...entry, members });
      } else {
        waiting.add(entry.id);
      }
    }
    this.offers = offers;
    this.waiting = waiting;
  }
}
