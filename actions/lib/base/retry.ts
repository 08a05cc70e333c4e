import { setTimeout as sleep } from "node:timers/promises";
import pRetry from "p-retry";
import { TransientError } from "./errors.ts";
import { MINUTE_MS } from "./units.ts";

/** `brief` lets a wrong address fail within seconds. `long` waits out an outage, for when failing would lose work. */
const RETRY_POLICIES = {
  brief: { retries: 5 },
  long: { retries: Infinity, maxRetryTime: 10 * MINUTE_MS },
};
const FIRST_DELAY_MS = 100;
const MAX_DELAY_MS = 15_000;
const MAX_REQUESTED_WAIT_MS = 330_000;

export type RetryPolicy = keyof typeof RETRY_POLICIES;

/** Retries `attempt` while it throws a TransientError, with exponential backoff. */
export function retry<T>(
  attempt: () => Promise<T>,
  signal: AbortSignal,
  policy: RetryPolicy = "brief",
): Promise<T> {
  return pRetry(attempt, {
    ...RETRY_POLICIES[policy],
    signal,
    minTimeout: FIRST_DELAY_MS,
    maxTimeout: MAX_DELAY_MS,
    randomize: true,
    shouldRetry: async ({ error }) => {
      if (!(error instanceof TransientError)) {
        return false;
      }
      const waitMs = Math.min(error.waitMs, MAX_REQUESTED_WAIT_MS);
      await sleep(waitMs, undefined, { signal });
      return true;
    },
  });
}

/** Retries work that may outlast the retry time limit. The limit restarts whenever `position` has advanced. */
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
