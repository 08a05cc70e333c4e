import { compact, uniq } from "es-toolkit";
import { code, document, tableRow } from "#base/documents/markdown.ts";
import {
  formatAmount,
  formatLatency,
  formatScore,
  formatShare,
} from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import type {
  Leaderboard,
  Row,
} from "../arena/leaderboard/leaderboard-file.ts";
import { missingIntervalsNote } from "./ratings-report.ts";

/** Each column's title and alignment. */
const COLUMNS = {
  Rank: "--:",
  Submission: "---",
  Rating: "--:",
  "95% interval": "--:",
  Battles: "--:",
  Won: "--:",
  "Family friendly": "--:",
  Size: "--:",
  Median: "--:",
  "Requests/s": "--:",
  Status: "---",
  Ineligible: "---",
};

function cellsOf(row: Row): string[] {
  const show = (
    value: number | null,
    format: (known: number) => string,
  ): string => (value === null ? "" : format(value));
  const {
    submission_id: id,
    display_name: name,
    ci95,
    family_friendly_standard_error: error,
  } = row;
  return [
    show(row.rank, String),
    uniq(compact([row.name, name, id]))
      .map(code)
      .join(" "),
    show(row.celo_rating, (rating) => rating.toFixed(0)),
    ci95 && ci95[0] === ci95[1]
      ? "anchor"
      : (ci95?.map((end) => end.toFixed(0)).join(" to ") ?? ""),
    row.num_battles.toLocaleString("en-US"),
    show(row.win_ratio, formatShare),
    show(row.family_friendly_score, (score) => formatScore(score, error ?? 0)),
    row.submission_type === "blend" ? "blend" : (row.model_size ?? ""),
    show(row.median_latency_s, formatLatency),
    show(row.requests_per_s, formatAmount),
    row.status,
    row.ineligible_reason === null ? "" : code(row.ineligible_reason),
  ];
}

/** Columns are not padded, so that a diff shows only the rows that changed. */
export function leaderboardPage({
  rows,
  min_battles,
  former_battles,
}: Leaderboard): string {
  const groups = groupBy(rows, ({ group }) => group);

  const isSplit =
    [...groups.keys()].filter((group) => group !== null).length > 1;
  return document([
    "# Leaderboard",
    `Bradley-Terry ratings from all battles. A lead of 400 points means odds of ten to one, and a tie counts as half a win. A rating is withheld below ${min_battles.toLocaleString("en-US")} battles, and an empty cell means that the value is unknown. [records/leaderboard.json](records/leaderboard.json) has every field.`,
    former_battles !== undefined &&
      "**Battles are missing, so no model is retired for its battle results.** `former_battles` in that file lists the affected models. Restore the battles, or accept the loss with `paddock leaderboard --confirm`.",
    rows.some(({ celo_rating, ci95 }) => celo_rating !== null && !ci95) &&
      missingIntervalsNote("the deployed ones"),
    isSplit &&
      "No battle connects these groups, so their ratings cannot be compared.",
    ...[...groups].flatMap(([group, own]) => [
      group === null ? "## No battles yet" : isSplit && `## Group ${group}`,
      [Object.keys(COLUMNS), Object.values(COLUMNS), ...own.map(cellsOf)]
        .map(tableRow)
        .join("\n"),
    ]),
  ]);
}
