import { z } from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import {
  type Columns,
  RowError,
  type RowSink,
  columnsOf,
  quoted,
} from "./rows.ts";

const FIX =
  'Write each battle as {"model_a": "one", "model_b": "other", "winner": "model_a"}.';

const objectSchema = z.custom<object>(
  (value) => typeof value === "object" && value !== null,
);
/** The characters allowed between objects, in JSON Lines or in an array. */
const BETWEEN_OBJECTS = "\n \t,[]\uFEFF";

/** Also matches an object after a comment or code fence, so that the error is about JSON, not CSV. */
export function looksLikeJson(text: string): boolean {
  return /^\s*(\[\s*[[\]{]|\{|(```|#|\/\/).*\n[\s[]*\{)/.test(text);
}

/** The offset just past the object at `start`, or the text's length if the object is never closed. */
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

/** Reads JSON Lines, an array or indented objects, one object at a time. */
export function readJsonRows(text: string, sink: RowSink): void {
  let layout: { keys: string; columns: Columns } | undefined;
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
    const row = parseJson(source, objectSchema);
    if (row !== undefined) {
      const keys = Object.keys(row);
      if (layout?.keys !== keys.join("\n")) {
        layout = { keys: keys.join("\n"), columns: columnsOf(keys) };
      }
      sink.take(layout.columns, Object.values(row));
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
