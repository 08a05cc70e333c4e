import { jsonText, parseStored } from "../../base/documents/parse-json.ts";
import { recordSchema, type SubmissionRecord } from "./record.ts";

export function recordPath(id: string): string {
  return `records/${id}.json`;
}

export function parseRecord(path: string, text: string): SubmissionRecord {
  return parseStored(`The record ${path}`, text, recordSchema);
}

/** Keys come in the schema's order, so that a diff shows only what changed. */
export function recordText(record: SubmissionRecord): string {
  const { format_version, id, status } = record;
  return jsonText(
    Object.assign({ format_version, id, status }, recordSchema.parse(record)),
  );
}
