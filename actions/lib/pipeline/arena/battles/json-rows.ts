import { jsonRowsOf } from "#base/documents/json-lines.ts";
import { type Columns, RowError, type RowSink, columnsOf } from "./rows.ts";

const FIX =
  'Write each battle as {"model_a": "one", "model_b": "other", "winner": "model_a"}.';

/** Also matches an object after a comment or code fence, so that the error is about JSON, not CSV. */
export function looksLikeJson(text: string): boolean {
  return /^\s*(\[\s*[[\]{]|\{|(```|#|\/\/).*\n[\s[]*\{)/.test(text);
}

export function readJsonRows(text: string, sink: RowSink): void {
  let layout: { keys: string; columns: Columns } | undefined;
  for (const { start, parsed } of jsonRowsOf(text)) {
    sink.moveTo(start);
    if ("syntaxError" in parsed) {
      throw new RowError(`this is not valid JSON: ${parsed.syntaxError}`, {
        fix: FIX,
      });
    }
    const row = parsed.value;
    if (typeof row !== "object" || row === null) {
      throw new RowError("this is not a JSON object", { fix: FIX });
    }
    const keys = Object.keys(row);
    if (layout?.keys !== keys.join("\n")) {
      layout = { keys: keys.join("\n"), columns: columnsOf(keys) };
    }
    sink.take(layout.columns, Object.values(row));
  }
}
