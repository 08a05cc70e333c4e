import { sortBy, uniq } from "es-toolkit";
import {
  type Medium,
  code,
  collapsed,
  document,
  htmlCode,
  plain,
  table,
  tableRow,
} from "#base/documents/markdown.ts";
import { excerpt } from "#base/documents/printable.ts";
import type { Place } from "./evaluation-summary.ts";

/** GitHub allows 65,536 characters in a comment. The remainder is reserved for hidden markers. */
const MAX_COMMENT_BYTES = 56_000;
/** What those markers may need for each submission, whose reviewed commit they hold. */
const MARKER_BYTES = 160;
const MAX_DETAIL_LENGTH = 160;

/** One submission's part of a comment. */
export interface Section extends Partial<Place> {
  /** An id or a path. `subject`, `verdict` and `detail` are plain text, not Markdown. */
  subject: string;
  verdict: string;
  detail: string;
  /** Plain text, by the name of its column. */
  figures?: Record<string, string | undefined>;
  body: string;
  /** Needs attention, so it is shown unfolded and is the last to be cut from a long comment. */
  isUrgent: boolean;
}

/** The texts that fit in `bytes`, in order. A text that is too large is skipped. */
export function takeWithin(texts: readonly string[], bytes: number): string[] {
  let left = bytes;
  return texts.filter((text) => {
    const size = Buffer.byteLength(text) + 2;
    const fits = size <= left;
    left -= fits ? size : 0;
    return fits;
  });
}

/** A row for each section: the ranked ones in their order, after any others that are urgent. */
export function summaryTable(
  sections: readonly Omit<Section, "body">[],
  medium: Medium = "page",
): string {
  const ranked = sortBy(sections, [
    ({ isUrgent, place = isUrgent ? 0 : Infinity }) => place,
    ({ isUrgent }) => !isUrgent,
  ]);
  const names = uniq(
    sections.flatMap(({ figures = {} }) => Object.keys(figures)),
  ).filter((name) => sections.some(({ figures }) => figures?.[name]));
  const rows = ranked.map(
    ({ subject, verdict, figures, detail, place, isNearBest }) => [
      `${place ? `${place}. ` : ""}${isNearBest ? "≈ " : ""}${code(subject)}`,
      verdict,
      ...names.map((name) => figures?.[name] ?? ""),
      plain(excerpt(detail, MAX_DETAIL_LENGTH)),
    ],
  );
  const header = ["Submission", "Result", ...names, ""];
  const lines = [header, header.map(() => "---"), ...rows].map(tableRow);
  return document([
    medium === "page"
      ? takeWithin(lines, MAX_COMMENT_BYTES / 2).join("\n")
      : table([header, ...rows]),
    sections.some(({ isNearBest }) => isNearBest) &&
      "≈ marks the versions that these cases cannot tell from the best.",
  ]).trimEnd();
}

/** A single section is shown as it is. Several get a summary table, `below` it, and then as many bodies as fit in a comment. */
export function fitSections(
  heading: string,
  sections: readonly Section[],
  below = "",
): string {
  const [only] = sections;
  if (
    only &&
    sections.length === 1 &&
    Buffer.byteLength(only.body) < MAX_COMMENT_BYTES
  ) {
    return document([only.body]);
  }
  const ordered = sortBy(sections, [({ isUrgent }) => !isUrgent]);
  const head = document([
    `## ${heading}`,
    summaryTable(sections),
    ...takeWithin([below], MAX_COMMENT_BYTES / 4),
  ]).trimEnd();
  const texts = ordered.map(({ subject, body, isUrgent }) =>
    isUrgent ? body : collapsed(htmlCode(subject), body),
  );
  const bodies = takeWithin(
    texts,
    MAX_COMMENT_BYTES -
      MARKER_BYTES * sections.length -
      Buffer.byteLength(head),
  );
  const missing = sections.length - bodies.length;
  return document([
    head,
    ...bodies,
    missing > 0 &&
      `There is no room here for ${missing} of these reports. \`paddock status ID\` and \`paddock check FILE\` print each.`,
  ]);
}
