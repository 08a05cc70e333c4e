import { wakeVersion } from "#apps/sync/one-version.ts";
import type { Supervision } from "#base/progress.ts";
import { openConfiguredRun } from "#connect/run.ts";
import { requireNamed } from "#pipeline/record/named.ts";
import { faultAmong } from "#pipeline/record/queries.ts";
import { recordJson } from "#pipeline/record/record-file.ts";
import { isDeployed } from "#pipeline/record/record.ts";
import { reportContextOf } from "#pipeline/report/headline.ts";
import { briefReport } from "#pipeline/report/record-report.ts";
import type { RemoteOptions } from "./arguments.ts";
import { withCleanup } from "./configured-run.ts";
import { EXIT, printResult } from "./frame.ts";

export async function wake(
  target: string,
  options: RemoteOptions,
  supervision: Supervision,
): Promise<number> {
  const run = await openConfiguredRun(options.remote, supervision);
  const woken = await withCleanup(run, options.remote, () =>
    wakeVersion(run, target),
  );
  const [record] = requireNamed(woken.records, woken.id);
  printResult(options, {
    json: recordJson(record),
    text: `${briefReport(record, reportContextOf(woken))}\n`,
  });
  return EXIT[isDeployed(record) ? "done" : (faultAmong([record]) ?? "done")];
}
