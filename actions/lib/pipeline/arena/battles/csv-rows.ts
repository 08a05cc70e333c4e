import { minBy } from "es-toolkit";
import Papa from "papaparse";
import { RowError, columnsOf, missingColumns, type RowSink } from "./rows.ts";

const DELIMITERS = [",", ";", "\t", "|"];
/** How many lines to search for the header, which may follow a title or a `sep=;` line. */
const HEADER_LINES = 20;
const LONGEST_HEADER = 65_536;
// oxlint-disable-next-line no-control-regex -- Workbooks and archives are full of these.
const BINARY = /[\u0000-\u0008]/;

interface Header {
  cells: string[];
  delimiter: string;
  start: number;
  end: number;
}

/** Finds the line and the delimiter that yield the most required columns. */
function findHeader(text: string): Header | undefined {
  const candidates: Header[] = [];
  let start = 0;
  for (const line of text.slice(0, LONGEST_HEADER).split("\n", HEADER_LINES)) {
    const end = start + line.length + 1;
    for (const delimiter of DELIMITERS) {
      const [cells = []] = Papa.parse<string[]>(line, { delimiter }).data;
      candidates.push({ cells, delimiter, start, end });
    }
    start = end;
  }
  return minBy(candidates, ({ cells }) => missingColumns(cells).length);
}

/** A quick test that rules out most rows as headers. */
function mentionsWinner(cell: string): boolean {
  return /winner/i.test(cell);
}

function isFilled(cell: string): boolean {
  return cell.trim() !== "";
}

export function readCsvRows(text: string, sink: RowSink): void {
  const header = findHeader(text);
  const lacksColumns = missingColumns(header?.cells ?? []).length > 0;
  if (
    header === undefined ||
    (lacksColumns && BINARY.test(text.slice(0, 1000)))
  ) {
    throw new RowError("this is not a text file", {
      fix: "Save it as CSV or JSON Lines, uncompressed.",
    });
  }
  sink.moveTo(header.start);
  let names = header.cells;
  let columns = columnsOf(names);
  let start = header.end;
  Papa.parse<string[]>(text.slice(header.end), {
    delimiter: header.delimiter,
    newline: "\n",
    // Fast mode would hold every line of the file in memory at once.
    fastMode: false,
    step({ data: cells, errors, meta }) {
      sink.moveTo(start);
      start = header.end + meta.cursor;
      if (errors.length > 0) {
        throw new RowError("a quoted cell is not closed properly", {
          fix: 'Close its quote, and write each quote within it as "".',
        });
      }
      // Concatenated exports repeat the header, perhaps with the columns in another order.
      if (cells.some(mentionsWinner) && missingColumns(cells).length === 0) {
        names = cells;
        columns = columnsOf(names);
        return;
      }
      const width = names.length;
      if (cells.length > width && cells.slice(width).some(isFilled)) {
        throw new RowError(
          `the row has ${cells.length} cells, and the header ${width}`,
          { fix: "Put quotes around each cell that holds the separator." },
        );
      }
      if (cells.some(isFilled)) {
        sink.take(columns, cells);
      }
    },
  });
}
