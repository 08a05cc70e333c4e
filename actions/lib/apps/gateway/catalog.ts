// The models that can be served now: those in the routing snapshot whose tokenizers are loaded.

import pMap from "p-map";
import { explain } from "#base/errors.ts";
import type { Progress } from "#base/progress.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import type { Route, Routing } from "#pipeline/arena/leaderboard/routing.ts";
import { Replier } from "#serving/replies/replier.ts";
import type { Contender, Member } from "./matchmaking.ts";

const PARALLEL_LOADS = 4;

export interface LoadedMember extends Member {
  replier: Replier;
}

export interface AvailableModel extends Contender<LoadedMember> {
  name: string;
  type: "basic" | "blend";
}

type LoadTokenizer = (weights: Route["weights"]) => Promise<ModelTokenizer>;

export class Catalog {
  available: ReadonlyMap<string, AvailableModel> = new Map();
  /** The ids of models and blends that are deployed but not yet available. */
  waiting: ReadonlySet<string> = new Set();
  /** True once loading the tokenizers has been tried, and either a model is available or none is deployed. */
  isReady = false;
  readonly #load: LoadTokenizer;
  readonly #progress: Progress;
  readonly #tokenizers = new Map<string, ModelTokenizer>();
  readonly #warned = new Set<string>();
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

  /** Applies a snapshot. Models with a loaded tokenizer are available at once. Each call retries missing tokenizers. */
  async update(routing: Routing): Promise<void> {
    if (routing !== this.#routing) {
      this.#routing = routing;
      this.#repliers = new WeakMap();
      this.#warned.clear();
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
    await pMap(missing.values(), (route) => this.#loadTokenizer(route), {
      concurrency: PARALLEL_LOADS,
    });
    this.#isLoading = false;
    this.isReady ||= this.available.size > 0 || this.waiting.size === 0;
  }

  async #loadTokenizer({ id, weights }: Route): Promise<void> {
    try {
      this.#tokenizers.set(weights.url, await this.#load(weights));
      this.#rebuild();
    } catch (error) {
      this.#warnOnce(id, error);
    }
  }

  #warnOnce(id: string, error: unknown): void {
    if (!this.#warned.has(id)) {
      this.#warned.add(id);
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
        this.#warnOnce(route.id, error);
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
    const available = new Map<string, AvailableModel>();
    const waiting = new Set<string>();
    for (const entry of deployed) {
      const wanted = entry.members.filter(({ weight }) => weight > 0);
      const members = wanted.flatMap((member) => {
        const replier = repliers.get(member.id);
        return replier ? { ...member, replier } : [];
      });
      // A blend needs all its members, or its rating would describe a different blend.
      if (members.length > 0 && members.length === wanted.length) {
        available.set(entry.id, { ...entry, members });
      } else {
        waiting.add(entry.id);
      }
    }
    this.available = available;
    this.waiting = waiting;
  }
}
