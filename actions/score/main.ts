import * as core from "@actions/core";
import { action, summarize } from "../frame.ts";
import { scoreAll } from "../lib/apps/sync/score.ts";
import { printable } from "../lib/base/documents/printable.ts";
import { EXIT } from "../lib/connect/supervise.ts";
import { summaryOf } from "../lib/pipeline/report/announcement.ts";

await action(async (run) => {
  const { ids, failures } = await scoreAll(run);
  failures.forEach((failure) => core.error(printable(failure)));
  await summarize(summaryOf(await run.state.read(), ids));
  return failures.length > 0 ? EXIT.platform : EXIT.done;
});
