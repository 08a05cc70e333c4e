// A stress check in a sentence and three figures.

import {
  formatAmount,
  formatLatency,
  formatShare,
  plural,
} from "../../base/format.ts";
import type { LimitName } from "../../spec/settings/stress-schema.ts";
import { BROKEN_KINDS } from "./finding-kinds.ts";
import type { Finding, GateLine, StressResult, Sweep } from "./result.ts";

export const FINDING_TITLES: Record<Finding["kind"], string> = {
  empty: "Empty",
  leaked_token: "Leaks a special token",
  loop: "Loops",
  garbled: "Garbled",
  stop_ignored: "Runs past a stop word",
  speaks_as_user: "Speaks as the user",
  few_candidates: "Fewer candidates than asked for",
  stream_error: "An error inside the stream",
  cut: "Cut off inside the stream",
};

export const LIMITS: Record<
  LimitName,
  [title: string, format: (value: number) => string]
> = {
  max_error_rate: ["Failed requests", formatShare],
  max_broken_share: ["Broken replies", formatShare],
  max_p90_s: ["p90 latency", formatLatency],
  min_requests_per_s: ["Requests a second", formatAmount],
};

export const KEY_FIGURES = [
  "Median latency",
  "Load within the limit",
  "Broken replies",
];

export function describeLoad(
  load: number,
  { mode }: Pick<Sweep, "mode">,
): string {
  return mode === "rate" ? `${load} arriving a second` : `${load} at once`;
}

function describeCapacity(sweep: Sweep | undefined): string {
  if (sweep?.capacity === undefined) {
    return sweep ? "none" : "not measured";
  }
  const least = sweep.ended_by === "last_level" ? "at least " : "";
  return `${least}${formatAmount(sweep.capacity.requests_per_s)} requests/s`;
}

export function keyFigures({ rounds, sweep, health }: StressResult): string[] {
  const round = rounds.at(-1);
  const median =
    round && round.failed < round.requests && round.percentiles[50];
  return [
    median ? formatLatency(median) : "no reply",
    describeCapacity(sweep),
    health?.replies
      ? `${formatShare(health.broken / health.replies)} of ${formatAmount(health.replies)}`
      : "not measured",
  ];
}

/** What did not fail the gate, and still wants a look. Empty where there is nothing. */
export function stressWarnings({ comparison, health }: StressResult): string {
  const flaws = health?.findings.map(
    ({ kind, count, of }) =>
      `${FINDING_TITLES[kind]}: ${formatShare(count / of)}.`,
  );
  const isWorse = comparison?.changes.some(
    ({ verdict }) => verdict === "regression",
  );
  const warnings = [
    ...(isWorse ? [`Worse than ${comparison?.against}.`] : []),
    ...(flaws ?? []),
  ];
  return warnings.length > 0 ? `⚠️ ${warnings.join(" ")}` : "";
}

export function stressSummary(result: StressResult): string {
  const [first, repeat] = result.rounds;
  const last = repeat ?? first;
  if (first === undefined || last === undefined) {
    return "";
  }
  const answered = `${last.requests - last.failed} of ${plural(last.requests, "request")} answered`;
  const before = repeat
    ? ` in the repeated round (${first.failed} failed in the first)`
    : "";
  const times =
    last.failed < last.requests
      ? `, median ${formatLatency(last.percentiles[50] ?? 0)}`
      : "";
  return `${answered}${before}${times}. ${stressWarnings(result)}`.trimEnd();
}

function fixFor({ name }: GateLine, { health }: StressResult): string {
  if (name === "max_error_rate") {
    return "See the errors below. Where they are time-outs, lower max_output_tokens or best_of, or raise stress.timeout_s.";
  }
  if (name === "max_broken_share") {
    const [worst] = (health?.findings ?? [])
      .filter(({ kind }) => BROKEN_KINDS.includes(kind))
      .toSorted((a, b) => b.count - a.count);
    return worst?.cause ?? "";
  }
  return "Lower max_output_tokens or best_of, use a smaller mode, or give it more GPUs.";
}

export function describeGateFailure(result: StressResult): {
  message: string;
  fix: string;
} {
  const missed = result.gate?.filter(({ passed }) => !passed) ?? [];
  const causes = missed.map(({ name, value, limit }) => {
    const [title, format] = LIMITS[name];
    return `${title}: ${format(value)}, where the limit is ${format(limit)}.`;
  });
  return {
    message: `It failed the gate. ${causes.join(" ")}`,
    fix: [...new Set(missed.map((line) => fixFor(line, result)))].join(" "),
  };
}
