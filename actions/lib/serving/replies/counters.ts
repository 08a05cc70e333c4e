// Reads vLLM's own counters from /metrics.

import { sum } from "es-toolkit";
import { request } from "undici";
import { dispatcher } from "#base/io/json-post.ts";

const TIMEOUT_MS = 5000;
/** If connections go to replicas at random, this many for each miss a given replica once in 20,000 readings. */
const TRIES_PER_REPLICA = 10;
const OPEN_REQUESTS =
  /^vllm:num_requests_(?:running|waiting)(?:\{.*\})? (\S+)/gm;
const WORK =
  /^vllm:(?:request_success|prompt_tokens|generation_tokens)_total(?:\{.*\})? (\S+)/gm;
/** These tell one process from another, and from itself after a restart. */
const START_TIMES =
  /^(?:process_start_time_seconds|vllm:prompt_tokens_created)(?:\{.*\})? (\S+)/gm;

/** The counters of all of a service's replicas. */
export interface Reading {
  /** For each process, a number that grows with every request. */
  counters: Record<string, number>;
  /** A request is running or waiting. */
  isBusy: boolean;
  at: string;
}

/** Gives the values of some series, from the replica that answers. There are none if it cannot be read. */
async function readMetrics(url: string): Promise<(series: RegExp) => number[]> {
  const text = await request(`${url}/metrics`, {
    dispatcher,
    signal: AbortSignal.timeout(TIMEOUT_MS),
    // A new connection may reach another replica.
    reset: true,
  })
    .then(({ body }) => body.text())
    .catch(() => "");
  return (series) =>
    [...text.matchAll(series)].map(([, value]) => Number(value));
}

/** Whether the replica that answers has no request running or waiting. False if its counters cannot be read. */
export async function isQuiet(url: string): Promise<boolean> {
  const gauges = (await readMetrics(url))(OPEN_REQUESTS);
  return gauges.length > 0 && sum(gauges) === 0;
}

/** Undefined unless every replica has answered with its counters. */
export async function readCounters(
  url: string,
  replicas: number,
): Promise<Reading | undefined> {
  const counters: Reading["counters"] = {};
  let isBusy = false;
  for (let tries = 0; tries < TRIES_PER_REPLICA * replicas; tries += 1) {
    const valuesOf = await readMetrics(url);
    const work = valuesOf(WORK);
    if (work.length === 0 || !Number.isFinite(sum(work))) {
      return undefined;
    }
    counters[valuesOf(START_TIMES).join(" ")] = sum(work);
    isBusy ||= sum(valuesOf(OPEN_REQUESTS)) !== 0;
    if (Object.keys(counters).length === replicas) {
      return { counters, isBusy, at: new Date().toISOString() };
    }
  }
  return undefined;
}
