// Interprets a stress result: why it failed the gate, and whether it regressed.

import { maxBy, uniq } from "es-toolkit";
import { formatAmount, formatLatency, formatShare } from "#base/format.ts";
import type { LimitName } from "#spec/settings/stress-schema.ts";
import { BROKEN_KINDS } from "./finding-kinds.ts";
import type { Finding, GateLine, StressResult } from "./result.ts";

export const LIMITS: Record<
  LimitName,
  [title: string, format: (value: number) => string]
> = {
  max_error_rate: ["Failed requests", formatShare],
  max_broken_share: ["Broken replies", formatShare],
  max_p90_s: ["p90 latency", formatLatency],
  min_requests_per_s: ["Requests a second", formatAmount],
};

function fixFor({ name }: GateLine, { health }: StressResult): string {
  if (name === "max_error_rate") {
    return "See the errors below. If they are timeouts, lower max_output_tokens or best_of, or raise stress.timeout_s.";
  }
  if (name === "max_broken_share") {
    const broken = (health?.findings ?? []).filter(({ kind }) =>
      BROKEN_KINDS.includes(kind),
    );
    return maxBy(broken, ({ count }) => count)?.cause ?? "";
  }
  return "Lower max_output_tokens or best_of, use a smaller mode, or raise serving.gpus.";
}

export interface GateFailure {
  fault: "input";
  message: string;
  fix: string;
}

/** Undefined if the result is within every limit. */
export function gateFailure(result: StressResult): GateFailure | undefined {
  if (result.passed) {
    return undefined;
  }
  const missed = result.gate?.filter(({ passed }) => !passed) ?? [];
  const causes = missed.map(({ name, value, limit }) => {
    const [title, format] = LIMITS[name];
    return `${title}: ${format(value)}, where the limit is ${format(limit)}.`;
  });
  const fixes = missed.map((line) => fixFor(line, result));
  const { parser, failure } = result.tool_call ?? {};
  if (failure !== undefined) {
    causes.push(
      `A forced tool call failed with the parser ${parser}. ${failure}`,
    );
    fixes.push(
      "Set serving.tool_parser to the one for this model, or to none.",
    );
  }
  return {
    fault: "input",
    message: `The stress check failed. ${causes.join(" ")}`,
    fix: uniq(fixes).join(" "),
  };
}

/** Whether replies of this kind are why the gate failed. */
export function failsGate(
  { kind }: Finding,
  { gate = [] }: StressResult,
): boolean {
  return (
    BROKEN_KINDS.includes(kind) &&
    gate.some(({ name, passed }) => name === "max_broken_share" && !passed)
  );
}

export function hasRegressed({ comparison }: StressResult): boolean {
  return (
    comparison?.changes.some(({ verdict }) => verdict === "regression") ?? false
  );
}
