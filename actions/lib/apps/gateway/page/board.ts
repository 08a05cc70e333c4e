import type {
  Leaderboard,
  Row,
} from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { create } from "./elements.ts";

const COLUMNS = [
  "#",
  "Model",
  "Rating",
  "95% interval",
  "Battles",
  "Won",
  "Family friendly",
];
const UNKNOWN = "–";

function percent(share: number | null): string {
  return share === null ? UNKNOWN : `${(100 * share).toFixed(1)}%`;
}

function rowOf(row: Row): HTMLElement {
  const notes = [
    row.display_name === row.submission_id ? "" : row.submission_id,
    row.status === "deployed" ? "" : row.status,
    row.ineligible_reason ?? "",
  ];
  const figures = [
    row.celo_rating?.toFixed(0) ?? UNKNOWN,
    row.ci95?.map((bound) => bound.toFixed(0)).join("–") ?? UNKNOWN,
    row.num_battles.toLocaleString("en"),
    percent(row.win_ratio),
    percent(row.family_friendly_score),
  ];
  return create("tr", [
    create("td", [String(row.rank ?? UNKNOWN)]),
    create("th", [
      row.display_name,
      create("p", [notes.filter(Boolean).join(" · ")], "note"),
    ]),
    ...figures.map((figure) => create("td", [figure])),
  ]);
}

/** A table for each group, since ratings from different groups cannot be compared. */
export function boardOf({ rows, min_battles }: Leaderboard): HTMLElement[] {
  const groups = [...new Set(rows.map(({ group }) => group))];
  const tables = groups.map((group, index) => {
    const caption = group === null ? "Not rated" : `Group ${index + 1}`;
    const headers = COLUMNS.map((name) => create("th", [name]));
    return create("table", [
      create("caption", [groups.length > 1 ? caption : ""]),
      create("thead", [create("tr", headers)]),
      create("tbody", rows.filter((row) => row.group === group).map(rowOf)),
    ]);
  });
  const note = `A rating needs ${min_battles} battles, and compares only models in one table.`;
  return [
    ...tables,
    create("p", [note], "note"),
    create("p", ["Scroll sideways for more columns."], "note narrow"),
  ];
}
