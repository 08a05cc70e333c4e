import { action, summarize } from "../frame.ts";
import { rank } from "../lib/apps/sync/rank.ts";
import { rankingReport } from "../lib/apps/sync/ranking-report.ts";
import { EXIT } from "../lib/connect/supervise.ts";

await action(async (run) => {
  await summarize(rankingReport(await rank(run)));
  return EXIT.done;
});
