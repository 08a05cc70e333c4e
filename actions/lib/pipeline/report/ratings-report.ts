import { code, document, table } from "#base/documents/markdown.ts";
import { groupBy } from "#base/grouping.ts";
import type { Rating } from "../arena/ratings/ratings.ts";

function points(value: number): string {
  return String(Math.round(value));
}

function ratingsTable(ratings: readonly Rating[]): string {
  const rows = ratings.map((model) => [
    code(model.id),
    points(model.rating),
    model.isAnchor ? "anchor" : model.ci95.map(points).join(" to "),
    ...[model.battles, model.wins, model.ties].map(String),
  ]);
  return table(
    [["Model", "Rating", "95% interval", "Battles", "Wins", "Ties"], ...rows],
    "right",
  );
}

export function ratingsReport(ratings: readonly Rating[]): string {
  const groups = [...groupBy(ratings, ({ group }) => group)];
  if (groups.length === 1) {
    return document([ratingsTable(ratings)]);
  }
  return document([
    `No battle connects these ${groups.length} groups, so ratings can be compared only within each.`,
    ...groups.flatMap(([group, members]) => [
      `Group ${group}:`,
      ratingsTable(members),
    ]),
  ]);
}
