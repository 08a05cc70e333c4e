import { findHeader, forEachRow, isFilled } from "#base/documents/csv.ts";
import { RowError, type RowSink, columnsOf, missingColumns } from "./rows.ts";

/** A quick test that rules out most rows as headers. */
function mentionsWinner(cell: string): boolean {
  return /winner/i.test(cell);
}

export function readCsvRows(text: string, sink: RowSink): void {
  const header = findHeader(text, (cells) => missingColumns(cells).length);
  sink.moveTo(header.start);
  let names = header.cells;
  let columns = columnsOf(names);
  forEachRow(text, header, (cells, { start, isClosed }) => {
    sink.moveTo(start);
    if (!isClosed) {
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
    sink.take(columns, cells);
  });
}
