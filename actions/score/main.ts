import * as core from "@actions/core";
import { dispatchNextRun } from "#apps/sync/finish.ts";
import { scoreAll } from "#apps/sync/score.ts";
import { printable } from "#base/documents/printable.ts";
import { EXIT } from "#connect/supervise.ts";
import { freeWork } from "#pipeline/planner/claims.ts";
import { summaryOf } from "#pipeline/report/announcement.ts";
import { action, summarize } from "../frame.ts";

await action(async (run) => {
  const { ids, failures } = await scoreAll(run);
  failures.forEach((failure) => core.error(printable(failure)));
  const tip = await run.state.read();
  await summarize(summaryOf(tip, ids));
  // A version that went idle once it was scored may have freed GPUs for another.
  if (ids.length > 0 && freeWork(tip.records).length > 0) {
    await dispatchNextRun(run, core.getInput("workflow", { required: true }));
  }
  return failures.length > 0 ? EXIT.platform : EXIT.done;
});
