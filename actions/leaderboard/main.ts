import { rank } from "#apps/sync/rank.ts";
import { rankingReport } from "#apps/sync/ranking-report.ts";
import { EXIT } from "#connect/supervise.ts";
import { action, summarize } from "../frame.ts";

await action(async (run) => {
  await summarize(rankingReport(await rank(run)));
  return EXIT.done;
});
