// The load generator: sends requests at a fixed concurrency or rate, and measures its own lag.

import { performance } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { sum } from "es-toolkit";
import { seededRandom, slopeOf } from "#base/statistics.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Completion } from "../replies/completion-reader.ts";

export interface Exchange extends Completion {
  conversation: Conversation;
  /** How late the request was sent. The other timings include this delay. */
  lag_s: number;
  is_thinking_cut?: boolean;
}

/** For each candidate, if the engine counts them. */
export function thinkingTokensOf({
  usage,
  candidates,
}: Completion): number | undefined {
  const tokens = usage?.completion_tokens_details?.reasoning_tokens;
  return tokens ? tokens / candidates.length : undefined;
}

/** Sends the workload's request at `index`, timed from `due`, a `performance.now()` timestamp. */
export type Send = (index: number, due: number) => Promise<Exchange>;

export interface Batch {
  /** In the order sent. */
  measured: Exchange[];
  /** Unmeasured requests, sent only to ramp up or sustain the load. */
  others: Exchange[];
  requestsPerSecond: number;
  /** This process's event loop utilization, from 0 to 1. */
  busy: number;
}

async function withUtilization(
  work: () => Promise<Omit<Batch, "busy">>,
): Promise<Batch> {
  const before = performance.eventLoopUtilization();
  const batch = await work();
  const { utilization } = performance.eventLoopUtilization(before);
  return { ...batch, busy: utilization };
}

/**
 * Keeps `workers` requests in flight. Every measured request runs under the full load: each worker's
 * first request is unmeasured, and workers keep sending until the last measured request has ended.
 */
export function runConcurrent(
  send: Send,
  workers: number,
  count: number,
): Promise<Batch> {
  const measured: Exchange[] = [];
  const others: Exchange[] = [];
  let [started, ended, unmeasured] = [0, 0, 0];

  const runWorker = async (): Promise<number> => {
    const sendUnmeasured = async (): Promise<void> => {
      others.push(await send(count + unmeasured++, performance.now()));
    };
    if (workers > 1) {
      await sendUnmeasured();
    }
    const start = performance.now();
    let [answered, end] = [0, start];
    while (started < count) {
      const index = started++;
      const exchange = await send(index, end);
      end = performance.now();
      measured[index] = exchange;
      answered += exchange.error ? 0 : 1;
      ended += 1;
    }
    // Bounded, or a server that fails instantly would be flooded while one request hangs.
    const needsLoad = (): boolean =>
      ended < count && unmeasured < 4 * count && !others.at(-1)?.error;
    while (needsLoad()) {
      await sendUnmeasured();
    }
    return answered === 0 ? 0 : (answered * 1000) / (end - start);
  };
  return withUtilization(async () => {
    const rates = await Promise.all(Array.from({ length: workers }, runWorker));
    return { measured, others, requestsPerSecond: sum(rates) };
  });
}

/** Arrival times, in seconds, of a Poisson process conditioned on `count` arrivals at exactly `rate`. */
export function arrivalTimes(rate: number, count: number): number[] {
  const random = seededRandom(count);
  const inner = Array.from({ length: count - 2 }, random);
  return [0, ...inner.toSorted((a, b) => a - b), 1].map(
    (share) => (share * (count - 1)) / rate,
  );
}

/**
 * Replies per second in rate mode, from the slope of finish times over due times. The span from the
 * first reply to the last is not used, because one long reply would look like a growing queue.
 */
export function replyRate(
  rate: number,
  exchanges: readonly Exchange[],
): number {
  const times = arrivalTimes(rate, exchanges.length);
  const answered = exchanges.flatMap(({ error, seconds }, index) => {
    const due = times[index] ?? 0;
    return error ? [] : { x: due, y: due + seconds };
  });
  // Throughput cannot exceed the arrival rate, even if the first replies were delayed.
  const stretch = Math.max(1, slopeOf(answered) || 1);
  return (rate * answered.length) / exchanges.length / stretch;
}

/** Each request is timed from when it was due, so a stall in the server or the generator counts as latency. */
export function runArrivals(
  send: Send,
  { rate, count }: { rate: number; count: number },
  signal: AbortSignal,
): Promise<Batch> {
  return withUtilization(async () => {
    const start = performance.now();
    const times = arrivalTimes(rate, count);
    const pending: Promise<Exchange>[] = [];
    for (const [index, time] of times.entries()) {
      const due = start + time * 1000;
      // A timer may fire a little early.
      while (due > performance.now()) {
        await sleep(Math.ceil(due - performance.now()), undefined, { signal });
      }
      const exchange = send(index, due);
      // Avoids an unhandled rejection. The next sleep or Promise.all rethrows an abort.
      exchange.catch(() => undefined);
      pending.push(exchange);
    }
    const measured = await Promise.all(pending);
    const requestsPerSecond = replyRate(rate, measured);
    return { measured, others: [], requestsPerSecond };
  });
}
