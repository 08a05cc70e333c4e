import * as core from "@actions/core";
import { action, summarize } from "../frame.ts";
import { summaryOf } from "../lib/report/announcement.ts";
import { printable } from "../lib/report/printable.ts";
import { EXIT } from "../lib/supervise.ts";
import { scoreAll } from "../lib/sync/score.ts";

await action(async (run) => {
  const { ids, failures } = await scoreAll(run);
  failures.forEach((failure) => core.error(printable(failure)));
  await summarize(summaryOf(await run.state.read(), ids));
  return failures.length > 0 ? EXIT.platform : EXIT.done;
});
