import type { Ratings } from "../ratings/ratings.ts";
import type { Leaderboard } from "./leaderboard-file.ts";

/** For each id that has lost battles, the most that a leaderboard gave it. Undefined where none has. */
export function formerBattles(
  { models }: Ratings,
  last: Leaderboard | undefined,
): Leaderboard["former_battles"] {
  const counts = new Map(models.map(({ id, battles }) => [id, battles]));
  const highest = new Map([
    ...(last?.rows ?? []).map(
      (row) => [row.submission_id, row.num_battles] as const,
    ),
    ...Object.entries(last?.former_battles ?? {}),
  ]);
  const shrunk = [...highest]
    .filter(([id, battles]) => (counts.get(id) ?? 0) < battles)
    .toSorted(([a], [b]) => (a < b ? -1 : 1));
  return shrunk.length > 0 ? Object.fromEntries(shrunk) : undefined;
}
