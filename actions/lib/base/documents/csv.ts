// Reads CSV as spreadsheets save it.

import { minBy } from "es-toolkit";
import Papa from "papaparse";

const DELIMITERS = [",", ";", "\t", "|"];
/** How many lines to search for the header, which may follow a title or a `sep=;` line. */
const HEADER_LINES = 20;
const LONGEST_HEADER = 65_536;

export interface CsvHeader {
  cells: string[];
  delimiter: string;
  start: number;
  end: number;
}

/** Finds the line and the delimiter for which `countMissing` gives the fewest columns. */
export function findHeader(
  text: string,
  countMissing: (cells: string[]) => number,
): CsvHeader {
  const candidates: CsvHeader[] = [];
  let start = 0;
  for (const line of text.slice(0, LONGEST_HEADER).split("\n", HEADER_LINES)) {
    const end = start + line.length + 1;
    for (const delimiter of DELIMITERS) {
      const [cells = []] = Papa.parse<string[]>(line, { delimiter }).data;
      candidates.push({ cells, delimiter, start, end });
    }
    start = end;
  }
  const none = { cells: [], delimiter: ",", start, end: start };
  return minBy(candidates, ({ cells }) => countMissing(cells)) ?? none;
}

export function isFilled(cell: string): boolean {
  return cell.trim() !== "";
}

/** Calls `take` for each row after the header that is not empty. `start` is the row's offset in the text. */
export function forEachRow(
  text: string,
  { delimiter, end }: CsvHeader,
  take: (cells: string[], row: { start: number; isClosed: boolean }) => void,
): void {
  let start = end;
  Papa.parse<string[]>(text.slice(end), {
    delimiter,
    newline: "\n",
    // Fast mode would hold every line of the file in memory at once.
    fastMode: false,
    step({ data: cells, errors, meta }) {
      if (errors.length > 0 || cells.some(isFilled)) {
        take(cells, { start, isClosed: errors.length === 0 });
      }
      start = end + meta.cursor;
    },
  });
}
