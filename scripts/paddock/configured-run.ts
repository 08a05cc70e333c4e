import type { SyncRun } from "#apps/sync/run.ts";
import { isUnconfigured } from "#apps/sync/update.ts";
import type { Supervision } from "#base/progress.ts";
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
