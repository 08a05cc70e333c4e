import {
  code,
  document,
  fenced,
  noteList,
  table,
} from "#base/documents/markdown.ts";
import {
  formatAmount,
  formatScore,
  formatShare,
  plural,
} from "#base/format.ts";
import type { Damage } from "#serving/evaluation/damage.ts";
import type { Evaluation } from "#serving/evaluation/evaluate.ts";

/** From llama.cpp's tools/perplexity/README.md. */
const SCALE =
  "For scale, llama.cpp publishes these divergences for Llama 3 8B: 0.0014 in 8 bits, 0.031 in its usual 4 bits, 0.072 with plain 4-bit rounding and 0.45 in 2 bits. They cover the whole vocabulary, of which the figure here is a lower bound.";

function divergenceText({ kl, kl_standard_error: error }: Damage): string {
  return error ? formatScore(kl, error) : formatAmount(kl);
}

function summaryOf({
  perplexity,
  reference,
  tokens,
  texts,
}: Evaluation): string {
  const measured = `Perplexity ${formatAmount(perplexity)} on ${tokens.toLocaleString("en-US")} tokens of ${plural(texts, "text")}`;
  if (reference === undefined) {
    return `${measured}.`;
  }
  const change = reference.perplexity_ratio - 1;
  const direction = change < 0 ? "below" : "above";
  return `${measured}, ${formatShare(Math.abs(change))} ${direction} the reference's ${formatAmount(reference.perplexity)}. The KL divergence from the reference is ${divergenceText(reference)}, and the likeliest token is the same at ${formatShare(reference.top1_agreement)} of the positions.`;
}

function gateTable({ gate }: Evaluation): string | false {
  const rows = gate.map(({ name, limit, value, passed }) => [
    `${value === undefined ? "➖" : passed ? "✅" : "❌"} ${code(name)}`,
    value === undefined
      ? "Skipped: nothing to compare with"
      : String(Number(value.toPrecision(4))),
    String(limit),
  ]);
  return (
    rows.length > 0 && table([["Gate", "Measured", "Limit"], ...rows], "right")
  );
}

export function evaluationReport(url: string, result: Evaluation): string {
  const passages = result.reference?.passages.filter(({ kl }) => kl > 0) ?? [];
  return document([
    `## ${result.passed ? "✅ Passed" : "❌ Failed"}: ${code(url)}`,
    summaryOf(result),
    noteList(result.notes),
    gateTable(result),
    result.reference && SCALE,
    passages.length > 0 && "### The passages that diverge most",
    ...passages.flatMap(({ text, kl }) => [
      `KL ${formatAmount(kl)}:`,
      fenced(text),
    ]),
  ]);
}
