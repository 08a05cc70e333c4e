import {
  type Medium,
  aside,
  code,
  document,
  fenced,
  noteList,
  plain,
  table,
} from "#base/documents/markdown.ts";
import {
  formatAmount,
  formatScore,
  formatShare,
  plural,
} from "#base/format.ts";
import type {
  Comparison,
  Damage,
  Evaluation,
} from "#serving/evaluation/result.ts";
import { judgedVerdict } from "#serving/evaluation/verdict.ts";
import {
  judgedSentence,
  referenceName,
  verdictSentence,
  winsText,
} from "./evaluation-summary.ts";

type Block = string | false | undefined;

/** From llama.cpp's tools/perplexity/README.md. */
const SCALE =
  "For scale, llama.cpp publishes these divergences of quantized Llama 3 8B from its source: 0.0014 in 8 bits, 0.031 in its usual 4 bits, 0.072 with plain 4-bit rounding and 0.45 in 2 bits. They cover the whole vocabulary, of which the figure here is a lower bound.";

function comparisonRows(comparison: Comparison): string[][] {
  const {
    against,
    judge,
    pairs,
    equal_length_win_rate: equal,
    unreadable_share,
  } = comparison;
  return [
    [
      `Wins against ${code(against)}`,
      `${winsText(comparison)} of ${plural(pairs, "pair")}, with a 95% interval`,
    ],
    [
      "Wins at equal length",
      equal === undefined
        ? "unknown: too few replies are longer, or too few shorter"
        : formatShare(equal),
    ],
    [
      "Judge",
      `${code(judge)}; ${formatShare(unreadable_share)} of its verdicts could not be read`,
    ],
  ];
}

function damageRows(damage: Damage): string[][] {
  const {
    kl,
    kl_standard_error: error,
    perplexity,
    perplexity_ratio,
    top1_agreement,
  } = damage;
  const name = plain(referenceName(damage));
  return [
    [
      `Perplexity of ${name}`,
      `${formatAmount(perplexity)}; the ratio is ${perplexity_ratio.toFixed(3)}`,
    ],
    [
      `KL divergence from ${name}`,
      error ? `${formatScore(kl, error)} (standard error)` : formatAmount(kl),
    ],
    ["Same likeliest token", `${formatShare(top1_agreement)} of the positions`],
  ];
}

function figuresTable({
  comparison,
  reference,
  perplexity,
  tokens = 0,
  texts = 0,
}: Partial<Evaluation>): Block {
  const sample = `${tokens.toLocaleString("en-US")} tokens of ${plural(texts, "text")}`;
  const rows = [
    ...(comparison ? comparisonRows(comparison) : []),
    ...(perplexity
      ? [["Perplexity", `${formatAmount(perplexity)} on ${sample}`]]
      : []),
    ...(reference ? damageRows(reference) : []),
  ];
  return rows.length > 0 && table([["Quality", "Measured"], ...rows]);
}

function gateTable({ gate }: Evaluation): Block {
  const rows = gate.map(({ name, limit, value, passed }) => [
    `${passed ? (value === undefined ? "➖" : "✅") : "❌"} ${code(name)}`,
    value === undefined
      ? passed
        ? "Skipped: nothing to compare with"
        : "Not measured"
      : String(Number(value.toPrecision(4))),
    String(limit),
  ]);
  return (
    rows.length > 0 && table([["Gate", "Measured", "Limit"], ...rows], "right")
  );
}

function passagesBlock({ passages, kl }: Damage, medium: Medium): Block {
  const blocks = passages
    .filter((passage) => passage.kl > 0)
    .flatMap((passage) => [
      `KL ${formatAmount(passage.kl)}:`,
      fenced(passage.text),
    ]);
  return (
    kl > 0 &&
    aside("The passages that diverge most", [SCALE, ...blocks], medium)
  );
}

function examplesBlock(
  { examples, against }: Comparison,
  own: string,
  medium: Medium,
): Block {
  const rows = examples.map(({ prompt, reply, other_reply, score }) => [
    ...[prompt, reply, other_reply].map((text) => plain(text) || "*empty*"),
    score === 0.5 ? "Tie" : score > 0.5 ? "Won" : "Lost",
  ]);
  const header = ["Last message", own, code(against), "Verdict"];
  return aside("Replies side by side", [table([header, ...rows])], medium);
}

export function verdictBlock(evaluation: Evaluation): string {
  return `**${plain(verdictSentence(evaluation))}**`;
}

export function evaluationBlocks(
  evaluation: Evaluation,
  medium: Medium,
): Block[] {
  const { reference, comparison, unmeasured, notes } = evaluation;
  return [
    figuresTable(evaluation),
    gateTable(evaluation),
    noteList([
      ...unmeasured.map((cause) => `⚠️ Not measured: ${cause}`),
      ...notes,
    ]),
    comparison && examplesBlock(comparison, "This version", medium),
    reference && passagesBlock(reference, medium),
  ];
}

/** What `paddock evaluate` prints. */
export function evaluationReport(
  subject: string,
  evaluation: Evaluation,
): string {
  return document([
    `## ${evaluation.passed ? "✅ Passed" : "❌ Failed"}: ${code(subject)}`,
    verdictBlock(evaluation),
    ...evaluationBlocks(evaluation, "terminal"),
  ]);
}

/** What `paddock compare` prints. */
export function comparisonReport(id: string, comparison: Comparison): string {
  return document([
    `## ${code(id)}`,
    `**${plain(judgedSentence(judgedVerdict(comparison), comparison))}.**`,
    figuresTable({ comparison }),
    examplesBlock(comparison, code(id), "terminal"),
  ]);
}
