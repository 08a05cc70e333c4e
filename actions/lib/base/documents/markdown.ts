// Builds Markdown. Users' text is escaped, so that it cannot inject markup.

import { markdownTable } from "markdown-table";
import { printable } from "./printable.ts";

function backticksAround(text: string, minLength: number): string {
  const runs = text.match(/`+/g) ?? [];
  return "`".repeat(
    runs.reduce((longest, run) => Math.max(longest, run.length + 1), minLength),
  );
}

function oneLine(text: string): string {
  return printable(text).replaceAll(/\s+/g, " ").trim();
}

/** A URL, without the punctuation of the sentence around it. */
const URL_IN_TEXT = /(\b[a-z][a-z\d]{1,15}:\/\/[^\s`"<>]*[^\s`"<>.,;:!?')])/i;

function escaped(text: string): string {
  return text
    .replaceAll(
      /[\\`*[\]<>&~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[-+#]/g,
      "\\$&",
    )
    .replaceAll(/@(?=\w)|#(?=\d)|:(?=\/\/)|(?<=\bwww)(?=\.)/g, "$&\u200B");
}

/** Escapes text to a single line with no formatting, links or @mentions. A URL becomes code, so that it can be copied. */
export function plain(text: string): string {
  return oneLine(text)
    .split(URL_IN_TEXT)
    .map((part, index) => (index % 2 === 0 ? escaped(part) : code(part)))
    .join("");
}

export function code(text: string): string {
  const content = oneLine(text);
  const ticks = backticksAround(content, 1);
  const padding = content.includes("`") ? " " : "";
  return `${ticks}${padding}${content}${padding}${ticks}`;
}

/** Inline code for places where Markdown is not rendered, such as a <summary>. */
export function htmlCode(text: string): string {
  return `<code>${oneLine(text).replaceAll(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)}</code>`;
}

export function fenced(text: string, language = "text"): string {
  const content = printable(text);
  const fence = backticksAround(content, 3);
  return `${fence}${language}\n${content}\n${fence}`;
}

function escapeCell(cell: string): string {
  return cell.replaceAll("|", "\\|");
}

/** A row without padding. */
export function tableRow(cells: readonly string[]): string {
  return `| ${cells.map(escapeCell).join(" | ")} |`;
}

/** Cells must already be Markdown. Columns are padded, so that the table is readable in a terminal too. */
export function table(
  rows: readonly (readonly string[])[],
  align: "left" | "right" = "left",
): string {
  const columns = (rows[0] ?? []).map((_, column) =>
    align === "right" && column > 0 ? "r" : "",
  );
  return markdownTable(
    rows.map((row) => row.map(escapeCell)),
    { align: columns },
  );
}

export function noteList(notes: readonly string[]): string {
  return notes.map((note) => `- ${plain(note)}`).join("\n");
}

export function collapsed(summary: string, body: string): string {
  return `<details><summary>${summary}</summary>\n\n${body}\n\n</details>`;
}

export type Block = string | false | undefined;
type Blocks = readonly Block[];

/** Joins blocks with blank lines, and skips empty blocks. */
export function document(blocks: Blocks): string {
  return `${blocks.filter(Boolean).join("\n\n")}\n`;
}

/** Where the Markdown is shown. A terminal cannot render charts or <details> tags. */
export type Medium = "page" | "terminal";

/** A collapsed section on a page, or a section under a heading in a terminal. */
export function aside(title: string, blocks: Blocks, medium: Medium): string {
  const body = document(blocks).trimEnd();
  return medium === "page" ? collapsed(title, body) : `### ${title}\n\n${body}`;
}
