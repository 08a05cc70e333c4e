import {
  type Block,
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
import { nameOfOther } from "#serving/evaluation/verdict.ts";
import {
  differenceName,
  verdictSentence,
  winsText,
} from "./evaluation-summary.ts";
import type { Compared } from "../stages/compare-versions.ts";
import { casesBlocks } from "./cases-section.ts";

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
  const name = plain(nameOfOther(damage.id));
  return [
    [
      `Perplexity of ${name}`,
      `${formatAmount(perplexity)}; the ratio is ${perplexity_ratio.toFixed(3)}`,
    ],
    [
      `${plain(differenceName(damage))}, as KL divergence`,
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
  chats,
}: Partial<Evaluation>): Block {
  const sample = `${tokens.toLocaleString("en-US")} tokens of ${plural(texts, "text")}${chats ? ". In a chat, only the assistant's count" : ""}`;
  const rows = [
    ...(comparison ? comparisonRows(comparison) : []),
    ...(perplexity
      ? [["Perplexity", `${formatAmount(perplexity)} on ${sample}`]]
      : []),
    ...(reference ? damageRows(reference) : []),
  ];
  return rows.length > 0 && table([["Evaluation", "Measured"], ...rows]);
}

function gateName(
  name: Evaluation["gate"][number]["name"],
  against: string | undefined,
): string {
  const other = against && plain(nameOfOther(against));
  if (name === "not_worse") {
    return `Not worse${other ? ` than ${other}` : ""}`;
  }
  return name === "required"
    ? "Required cases that fail"
    : `${code(name)}${other ? ` against ${other}` : ""}`;
}

function gateTable({ gate }: Evaluation): Block {
  const rows = gate.map(({ name, limit, value, passed, against }) => [
    `${passed ? (value === undefined ? "➖" : "✅") : "❌"} ${gateName(name, against)}`,
    value === undefined
      ? passed
        ? "Skipped: nothing to compare with"
        : "Not measured"
      : `${name === "not_worse" ? "p = " : ""}${Number(value.toPrecision(4))}`,
    `${name === "not_worse" ? "a drop with p < " : ""}${limit}`,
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

/** The verdict, or how to get one. */
export function verdictBlock(evaluation: Evaluation): string {
  const { cases, comparison, unmeasured } = evaluation;
  const advice =
    (cases ?? comparison ?? unmeasured[0])
      ? ""
      : " To have it compared, set `evaluation.cases`, or a judge in `paddock.yaml`.";
  return `**${plain(verdictSentence(evaluation))}**${advice}`;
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
    ...casesBlocks(evaluation.cases, "terminal"),
    ...evaluationBlocks(evaluation, "terminal"),
  ]);
}

/** What `paddock compare` prints. */
export function comparisonReport(compared: Compared): string {
  const { id, cases } = compared;
  const comparison = compared.judge === undefined ? undefined : compared;
  return document([
    `## ${code(id)}`,
    verdictBlock({
      passed: true,
      gate: [],
      unmeasured: [],
      notes: [],
      cases,
      comparison,
    }),
    ...casesBlocks(cases, "terminal"),
    figuresTable({ comparison }),
    comparison && examplesBlock(comparison, code(id), "terminal"),
  ]);
}
