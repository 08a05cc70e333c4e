import { explain } from "./errors.ts";
import type { Supervision } from "./progress.ts";

/** Runs `work`. If it fails, returns the result of `recover` for the error's message and fix. An abort is rethrown. */
export async function orElse<T, Other>(
  signal: AbortSignal,
  work: () => Promise<T>,
  recover: (explanation: string) => Other,
): Promise<T | Other> {
  try {
    return await work();
  } catch (error) {
    signal.throwIfAborted();
    const { message, fix } = explain(error);
    return recover(`${message} ${fix}`);
  }
}

/** Runs optional work. If it fails, logs a warning and returns undefined. */
export function tolerate<T>(
  { progress, signal }: Supervision,
  work: () => Promise<T>,
): Promise<T | undefined> {
  return orElse(signal, work, (explanation): undefined => {
    progress.warn(explanation);
  });
}
