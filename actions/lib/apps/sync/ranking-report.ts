import { document, noteList } from "#base/documents/markdown.ts";
import { leaderboardPage } from "#pipeline/report/leaderboard-page.ts";
import type { Ranking } from "./rank.ts";

/** GitHub limits a job summary to 1 MiB. */
const MAX_ROWS = 200;

export function rankingReport(
  { leaderboard, retired, notes }: Ranking,
  isDry = false,
): string {
  const verb = isDry ? "would be retired" : "was retired";
  const more = leaderboard.rows.length - MAX_ROWS;
  return document([
    noteList([
      ...retired.map(({ id, why }) => `${id} ${verb}. ${why}`),
      ...notes,
    ]),
    leaderboardPage({
      ...leaderboard,
      rows: leaderboard.rows.slice(0, MAX_ROWS),
    }).trimEnd(),
    more > 0 && `${more} more rows are in LEADERBOARD.md.`,
  ]);
}
