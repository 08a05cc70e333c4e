// Draws the leaderboard.

import { range } from "es-toolkit";
import type {
  Leaderboard,
  Row,
} from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import {
  type Child,
  type Named,
  labelOf,
  create,
  nameTags,
  span,
} from "./elements.ts";

const FIGURES = ["Battles", "Won", "Family friendly"];
const STEPS = [5, 10, 25, 50, 100, 250, 500, 1000];
const UNKNOWN = "–";
/** The stored reasons are in Chaiverse's notation. */
const REASONS: [RegExp, string][] = [
  [
    /^max_output_tokens!=(\d+)$/,
    "its replies are not limited to the ranking's $1 tokens",
  ],
  [/^max_input_tokens>(\d+)$/, "it reads more than the ranking's $1 tokens"],
  [/^best_of>(\d+)$/, "it draws more than the ranking's $1 candidates"],
  [/^family_friendly_score<(.+)$/, "its family-friendly score is below $1"],
  [/^num_battles<(\d+)$/, "it stopped before it had $1 battles"],
  [/^blend_ended$/, "the blend has ended"],
];

function percent(share: number | null): string {
  return share === null ? UNKNOWN : `${(100 * share).toFixed(1)}%`;
}

function count(number: number): string {
  return number.toLocaleString("en");
}

function namedOf({ submission_id: id, display_name, name }: Row): Named {
  return { id, name: display_name, aliases: name ? [name] : [] };
}

function whyUnranked(
  { rank, celo_rating, num_battles, ineligible_reason: reason }: Row,
  least: number,
): Child {
  const [pattern = "", words = ""] =
    REASONS.find(([one]) => one.test(reason ?? "")) ?? [];
  const reasons = [
    celo_rating === null &&
      `it has ${count(num_battles)} of the ${count(least)} battles that a rating needs`,
    reason?.replace(pattern, words),
  ].filter(Boolean);
  return (
    rank === null &&
    reasons.length > 0 &&
    span("note", `No rank: ${reasons.join(", and ")}.`)
  );
}

/** Round ratings, about five, that reach past every interval. */
function ticksFor(rows: readonly Row[]): number[] {
  const values = rows.flatMap(
    ({ ci95, celo_rating }) => ci95 ?? celo_rating ?? [],
  );
  const [low, high] = [Math.min(...values) - 1, Math.max(...values) + 1];
  const step = STEPS.find((one) => 5 * one >= high - low) ?? 5000;
  return values.length > 0
    ? range(Math.floor(low / step) * step, high + step, step)
    : [];
}

/** Puts an element at a rating, or across an interval. */
function placed(
  ticks: number[],
  element: HTMLElement,
  from: number,
  to = from,
): HTMLElement {
  const [low = 0, high = 1] = [ticks[0], ticks.at(-1)];
  element.style.left = `${(100 * (from - low)) / (high - low)}%`;
  element.style.setProperty(
    "--length",
    `${(100 * (to - from)) / (high - low)}%`,
  );
  return element;
}

function plotter(
  ticks: number[],
  anchor: Row | undefined,
): (row: Row) => Child[] {
  const fixed = anchor?.celo_rating ?? null;
  const mark = (className: string, from: number, to = from): HTMLElement =>
    placed(ticks, span(className), from, to);
  return ({ celo_rating: rating, ci95, submission_id }) => {
    if (rating === null) {
      return [span("figure", UNKNOWN)];
    }
    const ends =
      submission_id === anchor?.submission_id
        ? "fixed"
        : ci95?.map((end) => end.toFixed(0)).join("–");
    return [
      span("figure", create("b", [rating.toFixed(0)]), " ", span("note", ends)),
      span(
        "plot",
        ...ticks.map((tick) => mark("gridline", tick)),
        fixed !== null && mark("baseline", fixed),
        ci95 !== null && mark("interval", ...ci95),
        mark("point", rating),
      ),
    ];
  };
}

function tableOf(
  rows: readonly Row[],
  { anchor, min_battles }: Leaderboard,
): HTMLElement {
  const ticks = ticksFor(rows);
  const fixed = rows.find(({ submission_id }) => submission_id === anchor);
  const plot = plotter(ticks, fixed);
  const rowOf = (row: Row): HTMLElement => {
    const { submission_id: id, status } = row;
    const [name, ...others] = nameTags(namedOf(row));
    const figures = [
      count(row.num_battles),
      percent(row.win_ratio),
      percent(row.family_friendly_score),
    ];
    const model = [
      name,
      id === anchor && span("badge", "Anchor"),
      status !== "deployed" &&
        span("badge plain", status.replace("torndown", "torn down")),
      ...others,
      whyUnranked(row, min_battles),
    ];
    return create("tr", [
      create("td", [String(row.rank ?? UNKNOWN)], { className: "rank" }),
      create("th", model, { scope: "row" }),
      create("td", [create("div", plot(row))], { className: "rating" }),
      ...figures.map((figure, index) =>
        create("td", [span("label", FIGURES[index]), figure]),
      ),
    ]);
  };
  const axis = create("div", [
    span("figure"),
    span(
      "plot",
      ...ticks.map((tick) => placed(ticks, span("tick", String(tick)), tick)),
    ),
  ]);
  const legend = `Rating and 95% interval${fixed ? `. Dashed: ${labelOf(namedOf(fixed))}` : ""}`;
  return create("table", [
    create("thead", [
      create("tr", [
        ...["Rank", "Model"].map((name) => create("th", [name])),
        create("th", [legend, axis], { className: "rating" }),
        ...FIGURES.map((name) => create("th", [name])),
      ]),
    ]),
    create("tbody", rows.map(rowOf)),
  ]);
}

/** A table for each group, since ratings from different groups cannot be compared. */
export function boardOf(leaderboard: Leaderboard | null): HTMLElement {
  const rows = leaderboard?.rows ?? [];
  const groups = [...new Set(rows.map(({ group }) => group))];
  const isSplit = groups.filter((group) => group !== null).length > 1;
  const tables = groups.flatMap((group, index) => [
    group === null
      ? create("h3", ["No battles yet"])
      : isSplit && create("h3", [`Group ${index + 1}`]),
    leaderboard !== null &&
      tableOf(
        rows.filter((row) => row.group === group),
        leaderboard,
      ),
  ]);
  const introduction =
    rows.length === 0
      ? [
          "There is no leaderboard yet. It appears here once the first battles have been counted.",
        ]
      : [
          "Ratings come from the votes on battles. Where two intervals overlap much, the votes cannot yet tell the models apart.",
          Boolean(leaderboard?.anchor) &&
            " The anchor's rating is fixed, and the others are measured from it.",
          isSplit && " No battle links the groups, so compare only within one.",
        ];
  return create(
    "div",
    [create("h2", ["Leaderboard"]), create("p", introduction), ...tables],
    { className: "column" },
  );
}
