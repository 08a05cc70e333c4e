import { table } from "#base/documents/markdown.ts";
import { formatAmount, formatLatency } from "#base/format.ts";
import type { Level, Spread, Sweep } from "#serving/stress/result.ts";
import { chart } from "./chart.ts";
import { describeLoad } from "./stress-summary.ts";

const ENDINGS: Record<Sweep["ended_by"], string> = {
  errors: "The sweep ended when requests failed.",
  latency: "The sweep ended when the p90 exceeded that limit.",
  throughput: "The sweep ended when more load no longer raised throughput.",
  last_level: "The server was not saturated at the last level.",
};

function describeCapacity(sweep: Sweep): string {
  const { capacity, latency_limit_s, ended_by } = sweep;
  const limit = `a p90 of ${formatLatency(latency_limit_s)}`;
  const cost =
    capacity?.cost_per_thousand === undefined
      ? ""
      : ` At that load, a thousand replies cost **${formatAmount(capacity.cost_per_thousand)}**.`;
  return capacity
    ? `The service handles **${formatAmount(capacity.requests_per_s)} requests a second** (${describeLoad(capacity.load, sweep)}) within ${limit}.${cost} ${ENDINGS[ended_by]}`
    : `No load level stayed within ${limit}. ${ENDINGS[ended_by]}`;
}

function latencyChart({ mode, levels, latency_limit_s: limit }: Sweep): string {
  const highest = Math.max(...levels.map(({ latency_s }) => latency_s.p90));
  const round = (value: number): number => Number(value.toPrecision(3));
  const line = (of: (level: Level) => number): string =>
    `line [${levels.map((level) => round(of(level))).join(", ")}]`;
  // A limit far above the curves would flatten them.
  const showsLimit = limit < 2 * highest;
  return chart([
    `title "Latency: median (blue), p90 (orange)${showsLimit ? ", limit (grey)" : ""}"`,
    `x-axis "${mode === "rate" ? "Arrivals a second" : "Requests at once"}" [${levels.map(({ load }) => `"${load}"`).join(", ")}]`,
    `y-axis "Seconds" 0 --> ${round(1.1 * Math.max(highest, showsLimit ? limit : 0))}`,
    line(({ latency_s }) => latency_s.p50),
    line(({ latency_s }) => latency_s.p90),
    ...(showsLimit ? [line(() => limit)] : []),
  ]);
}

function describeErrors({ errors }: Level): string {
  const counts = new Map<string, number>();
  for (const { kind = "other", count } of errors) {
    counts.set(kind, (counts.get(kind) ?? 0) + count);
  }
  return (
    [...counts]
      .map(([kind, count]) => `${count} ${kind.replace("_", " ")}`)
      .join(", ") || "0"
  );
}

function levelsTable({ mode, levels, capacity }: Sweep): string {
  const median = (spread: Spread | undefined): string =>
    spread ? formatLatency(spread.p50) : "";
  const rows = levels.map((level) => {
    const { load, latency_s, tokens_per_s } = level;
    const mark = level.met_limit ? "" : " ✗";
    return [
      load === capacity?.load ? `**${load}**` : `${load}${mark}`,
      formatAmount(level.requests_per_s),
      tokens_per_s === undefined ? "" : formatAmount(tokens_per_s),
      median(level.first_token_s),
      median(level.per_token_s),
      ...[latency_s.p50, latency_s.p90, latency_s.p99].map(formatLatency),
      describeErrors(level),
    ].map((cell) => cell.replace(/ (?=m?s$)/, "\u00A0"));
  });
  const load = mode === "rate" ? "Arrivals/s" : "At once";
  const header = [
    load,
    "Requests/s",
    "Tokens/s",
    "First token",
    "Per token",
    "p50",
    "p90",
    "p99",
    "Errors",
  ];
  return table([header, ...rows], "right");
}

export function loadSection(sweep: Sweep, hasChart: boolean): string[] {
  const { length } = sweep.levels;
  return [
    "### Load",
    describeCapacity(sweep),
    ...(hasChart && length > 1 ? [latencyChart(sweep)] : []),
    ...(length > 0 ? [levelsTable(sweep)] : []),
  ];
}
