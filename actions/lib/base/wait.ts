import { setTimeout as sleep } from "node:timers/promises";
import type { PaddockError } from "./errors.ts";

interface PollOptions {
  limitMs: number;
  intervalMs: number;
  signal: AbortSignal;
}

/** Polls until `isDone` returns true, or returns false on timeout. `isDone` may throw to give up early. */
export async function pollUntil(
  isDone: () => Promise<boolean>,
  wait: PollOptions,
): Promise<boolean> {
  const deadline = performance.now() + wait.limitMs;
  while (!(await isDone())) {
    if (performance.now() >= deadline) {
      return false;
    }
    await sleep(wait.intervalMs, undefined, { signal: wait.signal });
  }
  return true;
}

/** Polls until `isDone` returns true. On timeout, throws `timeoutError`, which should report the last state seen. */
export async function waitUntil(
  isDone: () => Promise<boolean>,
  wait: PollOptions & {
    timeoutError: () => PaddockError | Promise<PaddockError>;
  },
): Promise<void> {
  if (!(await pollUntil(isDone, wait))) {
    throw await wait.timeoutError();
  }
}
