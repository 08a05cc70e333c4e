// A version's cases: its count in a sentence, and the cases that broke.

import { compact } from "es-toolkit";
import {
  type Block,
  type Medium,
  aside,
  code,
  plain,
  table,
} from "#base/documents/markdown.ts";
import { plural } from "#base/format.ts";
import { smallestDrop } from "#serving/cases/paired.ts";
import type {
  CaseExample,
  CasesResult,
  Paired,
} from "#serving/cases/result.ts";
import { decidingOf, nameOfOther } from "#serving/evaluation/verdict.ts";

export const VERDICTS = {
  better: "Better than",
  unclear: "No clear difference from",
  worse: "Worse than",
};

function count(number: number): string {
  return number.toLocaleString("en-US");
}

function points(share: number): string {
  return `${share < 0 ? "−" : "+"}${Number(Math.abs(100 * share).toPrecision(2))}`;
}

export function passCount({ passed, total }: CasesResult): string {
  return `${count(passed)} of ${count(total)}`;
}

/** Plain text. */
export function casesSentence(cases: CasesResult): string {
  const paired = decidingOf(cases);
  const own = `${passCount(cases)} cases pass`;
  if (paired === undefined) {
    return `${own}.`;
  }
  const { id, total, passed, fixed, broke, verdict } = paired;
  const shared =
    total === cases.total
      ? ""
      : `. Of the ${count(total)} that both have, ${count(passed + fixed - broke)}`;
  return `${own}${shared}, was ${count(passed)}: fixed ${count(fixed)}, broke ${count(broke)}. ${VERDICTS[verdict]} ${nameOfOther(id)}.`;
}

function examplesTable(
  examples: readonly CaseExample[],
  other?: string,
): string {
  const rows = examples.map(({ id, input, expected, reply, other_reply }) =>
    [id, input, expected, reply, ...(other ? [other_reply ?? ""] : [])].map(
      (text) => plain(text) || "*empty*",
    ),
  );
  return table([
    compact(["Case", "Input", "Target", "Reply", other && `Reply of ${other}`]),
    ...rows,
  ]);
}

function firstOf(examples: readonly CaseExample[], all: number): string {
  return examples.length < all
    ? `The first ${examples.length} of ${count(all)} cases`
    : `The ${all === 1 ? "case" : "cases"}`;
}

function pairedBlocks(paired: Paired): Block[] {
  const { total, fixed, broke, p, ci95, examples } = paired;
  const other = plain(nameOfOther(paired.id));
  const drop = smallestDrop(Math.min(fixed, broke));
  const power =
    drop > total
      ? `That is too few to show any drop, which takes ${drop} cases.`
      : `They can show a drop of ${count(drop)} cases (${points(drop / total).slice(1)} points) or more.`;
  return [
    `Against ${other}, the pass rate changes by ${points((fixed - broke) / total)} points (95% interval ${points(ci95[0])} to ${points(ci95[1])}, p = ${Number(p.toPrecision(2))}) on ${plural(total, "case")}. ${power}`,
    broke > 0 && `${firstOf(examples, broke)} that broke:`,
    broke > 0 && examplesTable(examples, other),
  ];
}

export function casesBlocks(
  cases: CasesResult | undefined,
  medium: Medium,
): Block[] {
  if (cases === undefined) {
    return [];
  }
  const { reference, predecessor, failed, examples, cut, kept_at, url } = cases;
  return [
    ...compact([reference, predecessor]).flatMap(pairedBlocks),
    failed.length > (reference ?? predecessor ?? { broke: 0 }).broke &&
      aside(
        `${firstOf(examples, failed.length)} that failed`,
        [examplesTable(examples)],
        medium,
      ),
    compact([
      cut > 0 && `The length limit cut ${count(cut)} of the replies short.`,
      kept_at &&
        `Every case, with its replies, is in ${url && medium === "page" ? `[${code(kept_at)}](${url})` : code(kept_at)}.`,
    ]).join(" "),
  ];
}
