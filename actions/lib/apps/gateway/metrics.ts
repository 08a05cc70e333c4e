// No label names a model: whoever compared two scrapes would know the sides of their battle.

import {
  Counter,
  Gauge,
  Histogram,
  Registry,
  collectDefaultMetrics,
} from "prom-client";
import type { Directory } from "./directory.ts";
import type { Limits } from "./limits.ts";

const PREFIX = "paddock_gateway_";
const BUCKETS_S = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32];

export interface Metrics {
  registry: Registry;
  requests: Histogram<"route" | "status">;
  replies: Counter<"pick">;
  failures: Counter;
  votes: Counter<"outcome">;
}

export function createMetrics(directory: Directory, limits: Limits): Metrics {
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

  const { catalog, routing } = directory;
  gauge("models", "Models and blends on offer.", () => catalog.offers.size);
  gauge(
    "models_waiting",
    "Deployed, but not on offer.",
    () => catalog.waiting.size,
  );
  gauge("tokenizers", "Tokenizers in memory.", () => catalog.tokenizerCount);
  gauge("running", "Requests that are being worked on.", () => limits.running);
  gauge("routing_stale", "1 where the last read of the snapshot failed.", () =>
    Number(routing.trouble !== undefined),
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
    failures: counter(
      "model_failures_total",
      "Replies that a model did not give.",
      [],
    ),
    votes: counter("votes_total", "Votes, by what became of them.", [
      "outcome",
    ]),
  };
}
