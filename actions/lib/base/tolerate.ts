import { explain } from "./errors.ts";
import type { Supervision } from "./progress.ts";

/** What `work` gives, or else what `recover` makes of its failure's cause and fix. An abort passes. */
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

/** For what the pipeline can go on without. Its failure becomes a warning. */
export function tolerate<T>(
  { progress, signal }: Supervision,
  work: () => Promise<T>,
): Promise<T | undefined> {
  return orElse(signal, work, (explanation): undefined => {
    progress.warn(explanation);
  });
}
