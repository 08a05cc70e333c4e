import { rank } from "#apps/sync/rank.ts";
import { rankingReport } from "#apps/sync/ranking-report.ts";
import type { Supervision } from "#base/progress.ts";
import { openConfiguredRun } from "#connect/run.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";

export interface LeaderboardOptions extends RemoteOptions {
  dryRun?: boolean;
  confirm?: boolean;
}

export async function leaderboard(
  options: LeaderboardOptions,
  supervision: Supervision,
): Promise<number> {
  const run = await openConfiguredRun(options.remote, supervision);
  const ranking = await rank(run, {
    isDry: options.dryRun,
    confirmed: options.confirm,
  });
  printResult(options, {
    json: ranking,
    text: rankingReport(ranking, options.dryRun),
  });
  return EXIT.done;
}
