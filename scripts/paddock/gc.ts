import { collectGarbage } from "../../actions/lib/gc/collect.ts";
import type { Supervision } from "../../actions/lib/progress.ts";
import { gcReport } from "../../actions/lib/report/gc-report.ts";
import { NO_CLUSTER } from "../../actions/lib/report/plan-report.ts";
import { InputError } from "../../actions/lib/errors.ts";
import { openTerminalRun } from "../../actions/lib/settings/connect-run.ts";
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
  const run = await openTerminalRun(options.remote, supervision);
  if (!(await run.state.read()).hasClusters) {
    throw new InputError(NO_CLUSTER, {
      fix: "There are no stored weights to collect until it names one.",
    });
  }
  const collection = await collectGarbage(run, {
    isDry: options.dryRun,
    graceDays: options.graceDays,
  });
  printResult(options, { json: collection, text: gcReport(collection) });
  return collection.troubles.length > 0 ? EXIT.platform : EXIT.done;
}
