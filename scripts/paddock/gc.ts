import { collectGarbage } from "#apps/gc/collect.ts";
import { gcReport } from "#apps/gc/gc-report.ts";
import type { Supervision } from "#base/progress.ts";
import { openConfiguredRun } from "#connect/run.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";

export interface GcOptions extends RemoteOptions {
  dryRun?: boolean;
  graceDays?: number;
}

export async function gc(
  options: GcOptions,
  supervision: Supervision,
): Promise<number> {
  const run = await openConfiguredRun(options.remote, supervision);
  const collection = await collectGarbage(run, {
    isDry: options.dryRun,
    graceDays: options.graceDays,
  });
  printResult(options, { json: collection, text: gcReport(collection) });
  return collection.troubles.length > 0 ? EXIT.platform : EXIT.done;
}
