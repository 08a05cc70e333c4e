// A battle is counted under no name and no version, because comparing two scrapes would then reveal its models.

import { omit, zip } from "es-toolkit";
import {
  Counter,
  type CounterConfiguration,
  Gauge,
  Histogram,
  Registry,
  collectDefaultMetrics,
} from "prom-client";
import type { Account } from "../http/exchange.ts";
import type { Limits } from "../http/limits.ts";
import type { Replicas } from "./replicas.ts";
import type { StoreWatcher } from "./store-watcher.ts";

const PREFIX = "paddock_gateway_";
const BUCKETS_S = [
  0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 600,
];
const LABELS = ["name", "version", "key"];

export class Metrics {
  readonly #registry = new Registry();
  readonly #watcher: StoreWatcher;
  readonly #replicas: Replicas;
  /** Those of the requests to models that have not ended. */
  readonly open = new Set<Account>();

  readonly requests = this.#histogram(
    "request_seconds",
    "The time to answer a request.",
    ["route", "status"],
  );
  readonly replies = this.#counter(
    "replies_total",
    "Replies to chats, by how they were picked.",
    ["pick"],
  );
  readonly failures = this.#counter(
    "model_failures_total",
    "Failed requests to models.",
    [],
  );
  readonly votes = this.#counter("votes_total", "Votes, by outcome.", [
    "outcome",
  ]);
  readonly #ofVersions = {
    requests: this.#counter("model_requests_total", "Requests to models.", [
      ...LABELS,
      "status",
    ]),
    input: this.#counter(
      "input_tokens_total",
      "The tokens of prompts.",
      LABELS,
    ),
    output: this.#counter(
      "output_tokens_total",
      "The tokens of replies.",
      LABELS,
    ),
    first: this.#histogram(
      "first_token_seconds",
      "The time until a stream's first piece.",
      LABELS,
    ),
  };
  readonly #open = this.#gauge(
    "open_requests",
    "Requests to models in progress.",
    LABELS,
  );
  readonly #held = this.#gauge(
    "held_requests",
    "Requests that wait for a first pod.",
    LABELS,
  );
  readonly #cost = this.#gauge(
    "cost_per_hour",
    "A version's share of the price of its pods.",
    ["name", "version"],
  );

  constructor(watcher: StoreWatcher, limits: Limits, replicas: Replicas) {
    this.#watcher = watcher;
    this.#replicas = replicas;
    collectDefaultMetrics({ register: this.#registry });
    const { catalog, routing } = watcher;
    const readings: [name: string, help: string, read: () => number][] = [
      [
        "models",
        "Available models and blends.",
        () => catalog.available.length,
      ],
      [
        "models_waiting",
        "Models and blends that are deployed but not yet available.",
        () => catalog.models.size - catalog.available.length,
      ],
      ["tokenizers", "Tokenizers in memory.", () => catalog.tokenizers.count],
      ["running", "Requests in progress.", () => limits.running],
      [
        "routing_stale",
        "1 if the last routing read failed.",
        () => Number(routing.problem !== undefined),
      ],
    ];
    for (const [name, help, read] of readings) {
      const gauge = this.#gauge(name, help, []);
      Object.assign(gauge, { collect: () => gauge.set(read()) });
    }
  }

  #optionsOf(
    name: string,
    help: string,
    labelNames: string[],
  ): CounterConfiguration<string> & { collect?: undefined } {
    return {
      name: PREFIX + name,
      help,
      labelNames,
      registers: [this.#registry],
    };
  }

  #counter(name: string, help: string, labels: string[]): Counter {
    return new Counter(this.#optionsOf(name, help, labels));
  }

  #gauge(name: string, help: string, labels: string[]): Gauge {
    return new Gauge(this.#optionsOf(name, help, labels));
  }

  #histogram(name: string, help: string, labels: string[]): Histogram {
    return new Histogram({
      ...this.#optionsOf(name, help, labels),
      buckets: BUCKETS_S,
    });
  }

  countRequest({ labels }: Account, status: number): void {
    this.#ofVersions.requests.inc({ ...labels, status });
  }

  /** For a request that began at `startMs`, and has ended. */
  settle(account: Account, status: number, startMs: number): void {
    const { labels, inputTokens, outputTokens, firstMs } = account;
    const { input, output, first } = this.#ofVersions;
    this.open.delete(account);
    this.countRequest(account, status);
    input.inc(labels, inputTokens);
    output.inc(labels, outputTokens);
    if (firstMs !== undefined) {
      first.observe(labels, (firstMs - startMs) / 1000);
    }
  }

  /** A version that is no longer routed is reported once more, and then forgotten. */
  async scrape(): Promise<{ type: string; text: string }> {
    const { catalog, routing } = this.#watcher;
    const routes = routing.value?.models ?? [];
    const counts = await Promise.all(
      routes.map((route) => this.#replicas.countOf(route)),
    );
    [this.#open, this.#held, this.#cost].forEach((gauge) => gauge.reset());
    for (const [{ id, cost_per_hour: price }, count] of zip(routes, counts)) {
      const labels = { name: catalog.namesOf(id)[0] ?? "", version: id };
      if (price !== undefined) {
        this.#cost.set(labels, price * count);
      }
    }
    // A graph shows a gap where there is no series.
    [this.#open, this.#held].forEach((gauge) =>
      gauge.set({ name: "", version: "", key: "" }, 0),
    );
    for (const { labels, isHeld } of this.open) {
      this.#open.inc(labels);
      this.#held.inc(labels, Number(isHeld));
    }
    const text = await this.#registry.metrics();
    for (const metric of Object.values(this.#ofVersions)) {
      for (const { labels } of (await metric.get()).values) {
        const id = String(labels["version"]);
        if (id && !catalog.models.has(id) && !catalog.idleNamed(id)) {
          metric.remove(omit(labels, ["le"]));
        }
      }
    }
    return { type: this.#registry.contentType, text };
  }
}
