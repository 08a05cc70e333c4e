import type { SyncRun } from "#apps/sync/run.ts";
import { cleanUp } from "#apps/sync/sync-once.ts";
import { isUnconfigured } from "#apps/sync/update.ts";
import type { Supervision } from "#base/progress.ts";
import { MINUTE_MS } from "#base/units.ts";
import { openTerminalRun } from "#connect/run.ts";
import { NO_CLUSTER } from "#pipeline/report/plan-report.ts";
import type { RemoteOptions } from "./arguments.ts";
import { printResult } from "./frame.ts";

/** If paddock.yaml has no cluster yet, prints `empty` as the result and returns undefined. */
export async function openRunOrPrint(
  empty: object,
  options: RemoteOptions,
  supervision: Supervision,
): Promise<SyncRun | undefined> {
  const run = await openTerminalRun(options.remote, supervision);
  if (isUnconfigured(await run.state.read())) {
    printResult(options, { json: empty, text: `${NO_CLUSTER}\n` });
    return undefined;
  }
  return run;
}

/** If `work` throws, cleans up after the run. That takes a new signal, since the run's may have been aborted. */
export async function withCleanup<T>(
  { id, progress }: SyncRun,
  remote: string,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await work();
  } catch (error) {
    const signal = AbortSignal.timeout(MINUTE_MS);
    await openTerminalRun(remote, { progress, signal }, id)
      .then(cleanUp)
      .catch(() => undefined);
    throw error;
  }
}
