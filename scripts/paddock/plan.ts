import { dryRun } from "../../actions/lib/apps/sync/jobs.ts";
import { isUnconfigured } from "../../actions/lib/apps/sync/update.ts";
import type { Supervision } from "../../actions/lib/base/progress.ts";
import { openTerminalRun } from "../../actions/lib/connect/run.ts";
import { problemsOf } from "../../actions/lib/pipeline/planner/problems.ts";
import {
  NO_CLUSTER,
  changesOf,
  planReport,
} from "../../actions/lib/pipeline/report/plan-report.ts";
import { type SyncFlags, syncOptionsOf } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";

export async function plan(
  options: SyncFlags,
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
  const planned = await dryRun(run, syncOptionsOf(options));
  const now = Date.now();
  printResult(options, {
    json: { changes: changesOf(planned), troubles: problemsOf(planned, now) },
    text: planReport(planned, now),
  });
  return EXIT.done;
}
