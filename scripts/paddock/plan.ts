import { dryRun } from "#apps/sync/jobs.ts";
import type { Supervision } from "#base/progress.ts";
import { problemsOf } from "#pipeline/planner/problems.ts";
import { changesOf, planReport } from "#pipeline/report/plan-report.ts";
import { type SyncFlags, syncOptionsOf } from "./arguments.ts";
import { openRunOrPrint } from "./configured-run.ts";
import { EXIT, printResult } from "./frame.ts";

export async function plan(
  options: SyncFlags,
  supervision: Supervision,
): Promise<number> {
  const run = await openRunOrPrint(
    { changes: [], troubles: [] },
    options,
    supervision,
  );
  if (run === undefined) {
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
