import { collectGarbage } from "../../actions/lib/gc/collect.ts";
import type { Supervision } from "../../actions/lib/progress.ts";
import { gcReport } from "../../actions/lib/report/gc-report.ts";
import { openConfiguredRun } from "../../actions/lib/settings/connect-run.ts";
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
