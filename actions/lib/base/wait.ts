import { setTimeout as sleep } from "node:timers/promises";
import type { PaddockError } from "./errors.ts";

export interface Wait {
  limitMs: number;
  intervalMs: number;
  signal: AbortSignal;
}

/** Asks until the answer is yes or the time is up. A check that knows it never will be throws. */
export async function comesTrue(
  isDone: () => Promise<boolean>,
  wait: Wait,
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

/** `timeoutError` says what was last seen. */
export async function waitUntil(
  isDone: () => Promise<boolean>,
  wait: Wait & { timeoutError: () => PaddockError | Promise<PaddockError> },
): Promise<void> {
  if (!(await comesTrue(isDone, wait))) {
    throw await wait.timeoutError();
  }
}
