import {
  RowError,
  columnsOf,
  quoted,
  type Columns,
  type RowSink,
} from "./rows.ts";

type Row = Record<string, unknown>;

interface Layout {
  keys: string[];
  columns: Columns;
}

const FIX =
  'Write each battle as {"model_a": "one", "model_b": "other", "winner": "model_a"}.';
const KEPT_LAYOUTS = 8;

/** What may stand between two objects, on lines of their own or in an array. */
const BETWEEN_OBJECTS = "\n \t,[]\uFEFF";

/** An object below a stray line counts too, so that the line is refused as JSON and not as CSV. */
export function looksLikeJson(text: string): boolean {
  return /^\s*(\[\s*[[\]{]|\{|(```|#|\/\/).*\n[\s[]*\{)/.test(text);
}

/** Where the object at `start` ends, or the text if it never does. */
function endOfObject(text: string, start: number): number {
  let depth = 0;
  let isInString = false;
  for (let offset = start; offset < text.length; offset += 1) {
    const character = text[offset];
    if (character === '"') {
      isInString = !isInString;
    } else if (isInString) {
      offset += character === "\\" ? 1 : 0;
    } else if (character === "{") {
      depth += 1;
    } else if (character === "}") {
      depth -= 1;
      if (depth === 0) {
        return offset + 1;
      }
    }
  }
  return text.length;
}

function endOfLine(text: string, start: number): number {
  const end = text.indexOf("\n", start);
  return end < 0 ? text.length : end;
}

function isRow(value: unknown): value is Row {
  return typeof value === "object" && value !== null;
}

function parseObject(text: string): Row | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isRow(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** The row's values, if it has just these keys. One loop is quicker than Object.keys and values. */
function valuesOf(row: Row, keys: readonly string[]): unknown[] | undefined {
  const values: unknown[] = keys.slice();
  let index = 0;
  for (const key in row) {
    if (key !== keys[index]) {
      return undefined;
    }
    values[index] = row[key];
    index += 1;
  }
  return index === keys.length ? values : undefined;
}

/** Remembers the last few layouts, since most objects have that of a neighbour. */
function takeRow(row: Row, recent: Layout[], sink: RowSink): void {
  for (const { keys, columns } of recent) {
    const values = valuesOf(row, keys);
    if (values !== undefined) {
      sink.take(columns, values);
      return;
    }
  }
  const keys = Object.keys(row);
  const columns = columnsOf(keys);
  recent.unshift({ keys, columns });
  recent.splice(KEPT_LAYOUTS);
  sink.take(columns, Object.values(row));
}

/** Reads JSON Lines, an array or indented objects, one object at a time. */
export function readJsonRows(text: string, sink: RowSink): void {
  const layouts: Layout[] = [];
  let hasObjectPerLine = true;
  let openArrays = 0;
  let start = 0;
  while (start < text.length) {
    const character = text.charAt(start);
    if (character !== "{" && BETWEEN_OBJECTS.includes(character)) {
      openArrays += Number(character === "[") - Number(character === "]");
      start += 1;
      continue;
    }
    sink.moveTo(start);
    const end = (hasObjectPerLine ? endOfLine : endOfObject)(text, start);
    const source = text.slice(start, end);
    const row = parseObject(source);
    if (row !== undefined) {
      takeRow(row, layouts, sink);
      start = end;
    } else if (hasObjectPerLine) {
      hasObjectPerLine = false;
    } else {
      const line = source.slice(0, endOfLine(source, 0));
      throw new RowError(`no valid JSON object starts at ${quoted(line)}`, {
        fix: FIX,
      });
    }
  }
  if (openArrays > 0) {
    throw new RowError("the file ends within an array", {
      fix: "It may have been cut short. Export it again.",
    });
  }
}
