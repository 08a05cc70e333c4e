import { dryRun } from "../../actions/lib/apps/sync/jobs.ts";
import { isUnconfigured } from "../../actions/lib/apps/sync/update.ts";
import type { Supervision } from "../../actions/lib/base/progress.ts";
import { openTerminalRun } from "../../actions/lib/connect/run.ts";
import { troublesOf } from "../../actions/lib/pipeline/planner/problems.ts";
import {
  NO_CLUSTER,
  changesOf,
  planReport,
} from "../../actions/lib/pipeline/report/plan-report.ts";
import { type SyncOptions, wishesOf } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";

export async function plan(
  options: SyncOptions,
  supervision: Supervision,
): Promise<number> {
  const run = await openTerminalRun(options.remote, supervision);
  if (isUnconfigured(await run.state.read())) {
    printResult(options, {
      json: { changes: [], troubles: [] },
      text: `${NO_CLUSTER}\n`,
    });
    return EXIT.done;
  }
  const planned = await dryRun(run, wishesOf(options));
  const now = Date.now();
  printResult(options, {
    json: { changes: changesOf(planned), troubles: troublesOf(planned, now) },
    text: planReport(planned, now),
  });
  return EXIT.done;
}
