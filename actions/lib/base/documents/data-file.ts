// Reads the files of data that a submission or the settings refer to.

import type * as z from "zod";
import { InputError } from "../errors.ts";
import { formatBytes } from "../format.ts";
import { MIB } from "../units.ts";
import { findHeader, forEachRow, isFilled } from "./csv.ts";
import { decodeStrictly, withLineFeeds } from "./decode.ts";
import { parseToFirstError } from "./first-error.ts";
import { type Parsed, jsonRowsOf, lineCounter } from "./json-lines.ts";

const MAX_BYTES = 32 * MIB;

/** Opens a file from a git commit or a local folder. Returns undefined if the file does not exist. */
export type OpenFile = (
  path: string,
) => Promise<{ size: number; read: () => Promise<Uint8Array> } | undefined>;

interface DataFile<T> {
  path: string;
  /** The submission or settings field that holds `path`. */
  field: string;
  schema: z.ZodType<T>;
  /** A valid line, shown in error messages. */
  example: string;
  /** Allows a .csv or .tsv file, whose header must have one of these columns. */
  columns?: readonly string[];
  mostRows?: number;
}

type Entry = [place: string, entry: Parsed];

function* entriesOf(text: string): Generator<Entry> {
  const lineAt = lineCounter(text);
  let items = 0;
  for (const { start, array, parsed } of jsonRowsOf(text)) {
    // Lists of objects may be files that were joined. A list of texts among others is more likely one row.
    if (array > 1 && "value" in parsed && typeof parsed.value === "string") {
      const syntaxError = "it starts a second list of texts";
      yield [`Line ${lineAt(start)}`, { syntaxError }];
    }
    yield [array > 0 ? `Item ${++items}` : `Line ${lineAt(start)}`, parsed];
  }
}

/** Each row as an object, without its empty cells. */
function csvEntriesOf(text: string, columns: readonly string[]): Entry[] {
  const namesOf = (cells: string[]): string[] =>
    cells.map((cell) => cell.trim().toLowerCase());
  const isHeader = (cells: string[]): boolean =>
    namesOf(cells).some((name) => columns.includes(name));
  const header = findHeader(text, (cells) =>
    isHeader(cells) ? -Math.min(2, cells.length) : 0,
  );
  const names = namesOf(header.cells);
  const twice = names.find(
    (name, index) => name && names.indexOf(name) < index,
  );
  if (!isHeader(names) || twice) {
    const syntaxError = twice
      ? `it has the column ${twice} twice`
      : `no column is named ${columns[0]}`;
    return [["The header", { syntaxError }]];
  }
  // A header that was typed with a space after each separator shows that those in the rows are no part of the cells.
  const isPadded = header.cells[1]?.startsWith(" ");
  const faultOf = (cells: string[]): string | undefined => {
    if (cells.slice(names.findLastIndex(Boolean) + 1).some(isFilled)) {
      return "it has more cells than the header";
    }
    return isPadded && cells.some((cell) => cell.startsWith(' "'))
      ? "a space comes before a cell's opening quote"
      : undefined;
  };
  const entries: Entry[] = [];
  const lineAt = lineCounter(text);
  forEachRow(text, header, (cells, { start, isClosed }) => {
    const syntaxError = isClosed
      ? faultOf(cells)
      : "a quoted cell is not closed properly";
    const filled = cells.flatMap((cell, index) =>
      isFilled(cell)
        ? [[names[index], isPadded ? cell.replace(/^ /, "") : cell]]
        : [],
    );
    // Files that were joined repeat the header.
    if (String(namesOf(cells)) !== String(names)) {
      entries.push([
        `Line ${lineAt(start)}`,
        syntaxError ? { syntaxError } : { value: Object.fromEntries(filled) },
      ]);
    }
  });
  return entries;
}

/** Reads a value from each line that is not blank. Also accepts a file that is one JSON list or object. */
export async function readRows<T>(
  openFile: OpenFile,
  { path, field, schema, example, columns, mostRows = Infinity }: DataFile<T>,
): Promise<{ place: string; value: T }[]> {
  const invalid = (message: string, fix: string): InputError =>
    new InputError(message, { fix, field });
  const file = await openFile(path);
  if (file === undefined) {
    throw invalid(
      `There is no file ${path}.`,
      "Commit the file, and give its path relative to the repository root.",
    );
  }
  if (file.size > MAX_BYTES) {
    throw invalid(
      `${path} is ${formatBytes(file.size)}, over the limit of 32 MiB.`,
      "Reduce the file to a sample of its lines.",
    );
  }
  const text = decodeStrictly(await file.read());
  if (text === undefined) {
    throw invalid(`${path} is not UTF-8.`, "Save it as UTF-8.");
  }
  const isCsv = columns !== undefined && /\.[ct]sv$/i.test(path);
  const fix = isCsv
    ? `Put quotes around each cell that holds a separator, a quote or a line break, and write a quote within it as "". The columns are named as the keys of ${example}`
    : `Write one JSON value on each line, such as ${example}`;
  const lines = withLineFeeds(text);
  const values: { place: string; value: T }[] = [];
  for (const [place, entry] of isCsv
    ? csvEntriesOf(lines, columns)
    : entriesOf(lines)) {
    if (values.length === mostRows) {
      throw invalid(
        `${path} has over ${mostRows.toLocaleString("en-US")} rows.`,
        "Reduce the file to a sample of its lines.",
      );
    }
    if ("syntaxError" in entry) {
      throw invalid(
        `${place} of ${path} is not valid ${isCsv ? "CSV" : "JSON"}: ${entry.syntaxError}.`,
        fix,
      );
    }
    const result = parseToFirstError(schema, entry.value);
    if ("fault" in result) {
      throw invalid(`${place} of ${path} is invalid${result.fault}.`, fix);
    }
    values.push({ place, value: result.data });
  }
  if (values.length === 0) {
    throw invalid(`${path} is empty.`, fix);
  }
  return values;
}
