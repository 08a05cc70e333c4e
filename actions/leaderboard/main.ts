import { action, summarize } from "../frame.ts";
import { rankingReport } from "../lib/report/ranking-report.ts";
import { EXIT } from "../lib/supervise.ts";
import { rank } from "../lib/sync/rank.ts";

await action(async (run) => {
  await summarize(rankingReport(await rank(run)));
  return EXIT.done;
});
