// Sends requests in a pattern, and notes how well it kept to it.

import { performance } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { sum } from "es-toolkit";
import { seededRandom, slopeOf } from "#base/statistics.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Completion } from "../replies/completion-reader.ts";

export interface Exchange extends Completion {
  conversation: Conversation;
  /** From when it was due until it was sent. Its times include that. */
  lag_s: number;
}

/** Sends the workload's request of that index, timed from `due` by `performance.now()`. */
export type Send = (index: number, due: number) => Promise<Exchange>;

export interface Batch {
  /** In the order sent. */
  measured: Exchange[];
  /** Those that only built up or kept up the load. */
  others: Exchange[];
  requestsPerSecond: number;
  /** The share of the time that this process was at work. */
  busy: number;
}

async function watched(
  work: () => Promise<Omit<Batch, "busy">>,
): Promise<Batch> {
  const before = performance.eventLoopUtilization();
  const batch = await work();
  const { utilization } = performance.eventLoopUtilization(before);
  return { ...batch, busy: utilization };
}

/**
 * Keeps `lanes` requests in flight. Every measured request meets the full load: a lane's first
 * only builds it up, and lanes go on until the last measured one has ended.
 */
export function runLanes(
  send: Send,
  lanes: number,
  count: number,
): Promise<Batch> {
  const measured: Exchange[] = [];
  const others: Exchange[] = [];
  let [started, ended, unmeasured] = [0, 0, 0];

  const runLane = async (): Promise<number> => {
    const fill = async (): Promise<void> => {
      others.push(await send(count + unmeasured++, performance.now()));
    };
    if (lanes > 1) {
      await fill();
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
    // A server that fails at once would otherwise be flooded while one request hangs.
    const isWanted = (): boolean =>
      ended < count && unmeasured < 4 * count && !others.at(-1)?.error;
    while (isWanted()) {
      await fill();
    }
    return answered === 0 ? 0 : (answered * 1000) / (end - start);
  };
  return watched(async () => {
    const rates = await Promise.all(Array.from({ length: lanes }, runLane));
    return { measured, others, requestsPerSecond: sum(rates) };
  });
}

/** The seconds of `count` arrivals of a Poisson process, given that they come at just this rate. */
export function arrivalTimes(rate: number, count: number): number[] {
  const random = seededRandom(count);
  const inner = Array.from({ length: count - 2 }, random);
  return [0, ...inner.toSorted((a, b) => a - b), 1].map(
    (share) => (share * (count - 1)) / rate,
  );
}

/**
 * How fast the replies to arrivals left. It follows from the trend of their ends, because the span
 * from the first to the last would take one long reply for a queue.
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
  // Replies cannot leave faster than requests come, however the first were delayed.
  const stretch = Math.max(1, slopeOf(answered) || 1);
  return (rate * answered.length) / exchanges.length / stretch;
}

/** Each request is timed from when it was due, so neither side can hide a stall. */
export function runArrivals(
  send: Send,
  { rate, count }: { rate: number; count: number },
  signal: AbortSignal,
): Promise<Batch> {
  return watched(async () => {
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
      // An abort is met below, or by the next pause.
      exchange.catch(() => undefined);
      pending.push(exchange);
    }
    const measured = await Promise.all(pending);
    const requestsPerSecond = replyRate(rate, measured);
    return { measured, others: [], requestsPerSecond };
  });
}
