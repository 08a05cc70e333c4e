import {
  code,
  document,
  folded,
  htmlCode,
  plain,
  tableRow,
} from "#base/documents/markdown.ts";
import { excerpt } from "#base/documents/printable.ts";
import { KEY_FIGURES } from "./stress-summary.ts";

/** A comment holds 65,536 characters. The rest is for its hidden lines. */
const LARGEST_COMMENT_BYTES = 56_000;
const LONGEST_DETAIL = 160;

/** One submission's part of a comment. */
export interface Section {
  /** An id or a path. Like the next two, it is plain text. */
  subject: string;
  verdict: string;
  detail: string;
  /** Plain cells under the names of `KEY_FIGURES`, where it has been measured. */
  figures?: string[];
  body: string;
  /** It needs the reader, so it is shown unfolded and is the last to be left out. */
  isUrgent: boolean;
}

/** As many of these as fit, in their order. */
export function takeWithin(texts: readonly string[], bytes: number): string[] {
  let left = bytes;
  return texts.filter((text) => {
    const size = Buffer.byteLength(text) + 2;
    const fits = size <= left;
    left -= fits ? size : 0;
    return fits;
  });
}

/** One section stands alone. Several get a summary table, and as many bodies as a comment holds. */
export function fitSections(
  heading: string,
  sections: readonly Section[],
): string {
  const [only] = sections;
  if (
    only &&
    sections.length === 1 &&
    Buffer.byteLength(only.body) < LARGEST_COMMENT_BYTES
  ) {
    return document([only.body]);
  }
  const ordered = sections.toSorted(
    (a, b) => Number(b.isUrgent) - Number(a.isUrgent),
  );
  const names = sections.some(({ figures }) => figures) ? KEY_FIGURES : [];
  const lines = ordered.map(({ subject, verdict, figures, detail }) =>
    tableRow([
      code(subject),
      verdict,
      ...names.map((_, column) => figures?.[column] ?? ""),
      plain(excerpt(detail, LONGEST_DETAIL)),
    ]),
  );
  const header = ["Submission", "Result", ...names, ""];
  const rows = [
    tableRow(header),
    tableRow(header.map(() => "---")),
    ...takeWithin(lines, LARGEST_COMMENT_BYTES / 2),
  ];
  const head = `## ${heading}\n\n${rows.join("\n")}`;
  const texts = ordered.map(({ subject, body, isUrgent }) =>
    isUrgent ? body : folded(htmlCode(subject), body),
  );
  const bodies = takeWithin(
    texts,
    LARGEST_COMMENT_BYTES - Buffer.byteLength(head),
  );
  const missing = sections.length - bodies.length;
  return document([
    head,
    ...bodies,
    missing > 0 &&
      `${missing} of these reports do not fit here. \`paddock status ID\` and \`paddock check FILE\` print them.`,
  ]);
}
