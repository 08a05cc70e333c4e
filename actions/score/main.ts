import * as core from "@actions/core";
import { scoreAll } from "#apps/sync/score.ts";
import { printable } from "#base/documents/printable.ts";
import { EXIT } from "#connect/supervise.ts";
import { summaryOf } from "#pipeline/report/announcement.ts";
import { action, summarize } from "../frame.ts";

await action(async (run) => {
  const { ids, failures } = await scoreAll(run);
  failures.forEach((failure) => core.error(printable(failure)));
  await summarize(summaryOf(await run.state.read(), ids));
  return failures.length > 0 ? EXIT.platform : EXIT.done;
});
