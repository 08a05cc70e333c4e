import { setTimeout as sleep } from "node:timers/promises";
import pRetry from "p-retry";
import { TransientError } from "./errors.ts";
import { MINUTE_MS } from "./units.ts";

/** Before any work is at stake, a wrong address should fail in seconds. Later, an outage may pass. */
const PATIENCE = {
  brief: { retries: 5 },
  long: { retries: Infinity, maxRetryTime: 10 * MINUTE_MS },
};
const FIRST_DELAY_MS = 100;
const LONGEST_DELAY_MS = 15_000;
const LONGEST_REQUESTED_WAIT_MS = 330_000;

export type Patience = keyof typeof PATIENCE;

/** Repeats `attempt` while it throws a TransientError, with growing pauses. */
export function retry<T>(
  attempt: () => Promise<T>,
  signal: AbortSignal,
  patience: Patience = "brief",
): Promise<T> {
  return pRetry(attempt, {
    ...PATIENCE[patience],
    signal,
    minTimeout: FIRST_DELAY_MS,
    maxTimeout: LONGEST_DELAY_MS,
    randomize: true,
    shouldRetry: async ({ error }) => {
      if (!(error instanceof TransientError)) {
        return false;
      }
      const waitMs = Math.min(error.waitMs, LONGEST_REQUESTED_WAIT_MS);
      await sleep(waitMs, undefined, { signal });
      return true;
    },
  });
}

/** For an attempt that may outlast any patience. Each time `position` has grown, it gets a new one. */
export async function retryWhileAdvancing(
  attempt: () => Promise<void>,
  position: () => number,
  signal: AbortSignal,
): Promise<void> {
  const advance = async (): Promise<boolean> => {
    const before = position();
    try {
      await attempt();
      return true;
    } catch (error) {
      if (error instanceof TransientError && position() > before) {
        return false;
      }
      throw error;
    }
  };
  for (let isDone = false; !isDone;) {
    isDone = await retry(advance, signal, "long");
  }
}
