import { syncOnce } from "#apps/sync/sync-once.ts";
import { document, noteList } from "#base/documents/markdown.ts";
import type { Supervision } from "#base/progress.ts";
import { faultAmong } from "#pipeline/record/queries.ts";
import { recordJson } from "#pipeline/record/record-file.ts";
import { summaryOf } from "#pipeline/report/announcement.ts";
import { type SyncFlags, syncOptionsOf } from "./arguments.ts";
import { openRunOrPrint, withCleanup } from "./configured-run.ts";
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
  const { plan, ids, troubles } = await withCleanup(run, options.remote, () =>
    syncOnce(run, syncOptionsOf(options)),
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
