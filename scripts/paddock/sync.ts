import { syncOnce } from "#apps/sync/sync-once.ts";
import { document, noteList } from "#base/documents/markdown.ts";
import type { Supervision } from "#base/progress.ts";
import { MINUTE_MS } from "#base/units.ts";
import { openTerminalRun } from "#connect/run.ts";
import { faultAmong } from "#pipeline/record/queries.ts";
import { recordJson } from "#pipeline/record/record-file.ts";
import { summaryOf } from "#pipeline/report/announcement.ts";
import { type SyncFlags, syncOptionsOf } from "./arguments.ts";
import { openRunOrPrint } from "./configured-run.ts";
import { EXIT, printResult } from "./frame.ts";

export async function sync(
  options: SyncFlags,
  supervision: Supervision,
): Promise<number> {
  const run = await openRunOrPrint(
    { records: [], troubles: [] },
    options,
    supervision,
  );
  if (run === undefined) {
    return EXIT.done;
  }
  const { plan, ids, troubles } = await syncOnce(
    run,
    syncOptionsOf(options),
    () =>
      openTerminalRun(
        options.remote,
        { ...supervision, signal: AbortSignal.timeout(MINUTE_MS) },
        run.id,
      ),
  );
  const records = plan.records.filter(({ id }) => ids.includes(id));
  printResult(options, {
    json: { records: records.map(recordJson), troubles },
    text: document([summaryOf(plan, ids).trimEnd(), noteList(troubles)]),
  });
  return EXIT[
    faultAmong(records) ?? (troubles.length > 0 ? "platform" : "done")
  ];
}
