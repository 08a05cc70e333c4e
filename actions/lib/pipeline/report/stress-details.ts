// The collapsed "Details" part of a stress report.

import { code, table } from "#base/documents/markdown.ts";
import { formatLatency, formatShare, plural } from "#base/format.ts";
import { PERCENTILES } from "#base/statistics.ts";
import type { Round, StressResult } from "#serving/stress/result.ts";
import { LIMITS } from "#serving/stress/verdict.ts";

function gateTable({ gate = [] }: StressResult): string {
  const rows = gate.map(({ name, value, limit, passed }) => {
    const [title, format] = LIMITS[name];
    return [`${passed ? "✅" : "❌"} ${title}`, format(value), format(limit)];
  });
  return rows.length > 0
    ? table([["Gate", "Measured", "Limit"], ...rows], "right")
    : "";
}

function latencyTable(rounds: readonly Round[]): string {
  const row = (round: Round, index: number): string[] => [
    String(index + 1),
    `${round.failed}/${round.requests}`,
    ...[
      round.mean_s,
      ...PERCENTILES.map(
        (percentile) => round.percentiles[percentile] ?? Number.NaN,
      ),
    ].map((seconds) => seconds.toFixed(round.mean_s < 0.1 ? 3 : 2)),
  ];
  const header = [
    "Round",
    "Failed",
    "Mean",
    ...PERCENTILES.map((percentile) => `p${percentile}`),
  ];
  return table([header, ...rounds.map(row)], "right");
}

function describeRounds({ rounds }: StressResult): string {
  const { prompt_tokens, completion_tokens } = rounds.at(-1) ?? {};
  return [
    "Seconds for each request, sent one at a time to the warm server.",
    rounds.some((round) => round.failed > 0) &&
      "Failed requests are included, with the time that they took.",
    prompt_tokens !== undefined &&
      completion_tokens !== undefined &&
      `The mean request read ${Math.round(prompt_tokens)} tokens and wrote ${Math.round(completion_tokens)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

export function describeWarmUp({
  warm_up: { requests, failed, latencies_s, cold_s = [] },
}: StressResult): string {
  const slowest = formatLatency(Math.max(...latencies_s));
  const cold = cold_s.length > 0 ? `${cold_s.length} of them cold, ` : "";
  return `${plural(requests, "warm-up request")} came first, ${cold}the slowest ${slowest}${failed > 0 ? `, and ${failed} failed` : ""}.`;
}

function describeGenerator({ sweep }: StressResult): string {
  const levels = sweep?.levels ?? [];
  const lag = Math.max(...levels.map(({ lag_s }) => lag_s.p99));
  const busy = Math.max(...levels.map(({ generator_busy }) => generator_busy));
  return levels.length > 0
    ? `At worst, the load generator sent requests ${formatLatency(lag)} late (p99), and was busy ${formatShare(busy)} of the time.`
    : "";
}

export function stressDetails(result: StressResult): string[] {
  return [
    gateTable(result),
    latencyTable(result.rounds),
    describeRounds(result),
    describeGenerator(result),
    result.kept_at
      ? `Every request and reply is in ${code(result.kept_at)}.`
      : "",
  ];
}
