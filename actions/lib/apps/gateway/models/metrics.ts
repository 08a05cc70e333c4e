// No label contains a model id, because comparing two scrapes would then reveal the models in a battle.

import {
  Counter,
  Gauge,
  Histogram,
  Registry,
  collectDefaultMetrics,
} from "prom-client";
import type { Limits } from "../http/limits.ts";
import type { StoreWatcher } from "./store-watcher.ts";

const PREFIX = "paddock_gateway_";
const BUCKETS_S = [
  0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 600,
];

export interface Metrics {
  registry: Registry;
  requests: Histogram<"route" | "status">;
  replies: Counter<"pick">;
  failures: Counter;
  votes: Counter<"outcome">;
}

export function createMetrics(watcher: StoreWatcher, limits: Limits): Metrics {
  const registry = new Registry();
  const registers = [registry];
  collectDefaultMetrics({ register: registry });
  const gauge = (name: string, help: string, read: () => number): Gauge =>
    new Gauge({
      name: PREFIX + name,
      help,
      registers,
      collect(): void {
        this.set(read());
      },
    });
  const counter = <Label extends string>(
    name: string,
    help: string,
    labelNames: Label[],
  ): Counter<Label> =>
    new Counter({ name: PREFIX + name, help, labelNames, registers });

  const { catalog, routing } = watcher;
  gauge(
    "models",
    "Available models and blends.",
    () => catalog.available.length,
  );
  gauge(
    "models_waiting",
    "Models and blends that are deployed but not yet available.",
    () => catalog.models.size - catalog.available.length,
  );
  gauge("tokenizers", "Tokenizers in memory.", () => catalog.tokenizers.count);
  gauge("running", "Requests in progress.", () => limits.running);
  gauge("routing_stale", "1 if the last routing read failed.", () =>
    Number(routing.problem !== undefined),
  );
  return {
    registry,
    requests: new Histogram({
      name: `${PREFIX}request_seconds`,
      help: "The time to answer a request.",
      labelNames: ["route", "status"],
      buckets: BUCKETS_S,
      registers,
    }),
    replies: counter(
      "replies_total",
      "Replies to chats, by how they were picked.",
      ["pick"],
    ),
    failures: counter("model_failures_total", "Failed requests to models.", []),
    votes: counter("votes_total", "Votes, by outcome.", ["outcome"]),
  };
}
