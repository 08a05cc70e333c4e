// Records as JSON. A version's main attempt lies at the top of its file.
import * as z from "zod";
import { jsonText, parseStored } from "#base/documents/parse-json.ts";
import { attemptSchema } from "./attempt.ts";
import { type FormerServices, migrateRecord } from "./migrations.ts";
import {
  type SubmissionRecord,
  historySchema,
  identitySchema,
  statusOf,
  wishSchema,
} from "./record.ts";
import { type ServiceRecord, serviceRecordSchema } from "./service-record.ts";

export const RECORD_FORMAT = 2;

const REASONS: Partial<Record<SubmissionRecord["wish"], string>> = {
  standby: "standby",
  sleep: "idle",
  yield: "replaced",
};

export interface StoredRecord {
  record: SubmissionRecord;
  /** Set if the file has an earlier format, in which it also described its services. */
  former?: FormerServices;
}

const formatSchema = z.looseObject({
  format_version: z.literal([1, RECORD_FORMAT]),
});

const storedSchema = formatSchema.transform((stored): StoredRecord => {
  const { json, former } =
    stored.format_version === 1
      ? migrateRecord(stored)
      : { json: stored, former: undefined };
  const { wish, reason } = json;
  const record = {
    ...identitySchema.parse(json),
    ...wishSchema.parse(
      wish === "off" || wish === "gone" ? { wish, reason } : { wish },
    ),
    ...historySchema.parse(json),
    main: attemptSchema.parse(json),
  };
  return { record, former };
});

export function recordPath(id: string): string {
  return `records/${id}.json`;
}

export function parseRecord(path: string, text: string): StoredRecord {
  return parseStored(`The record ${path}`, text, storedSchema);
}

/** The stored JSON, which `--json` also prints. Keys follow the schemas' order, to keep diffs small. */
export function recordJson(record: SubmissionRecord): object {
  const { id, ...identity } = identitySchema.parse(record);
  return {
    format_version: RECORD_FORMAT,
    id,
    status: statusOf(record),
    reason: record.reason ?? REASONS[record.wish],
    wish: record.wish,
    ...identity,
    ...attemptSchema.parse(record.main),
    ...historySchema.parse(record),
  };
}

export function recordText(record: SubmissionRecord): string {
  return jsonText(recordJson(record));
}

export function servicePath(name: string): string {
  return `records/services/${name}.json`;
}

export function parseService(path: string, text: string): ServiceRecord {
  const schema = formatSchema.transform((json) =>
    serviceRecordSchema.parse(json),
  );
  return parseStored(`The record ${path}`, text, schema);
}

export function serviceText(service: ServiceRecord): string {
  return jsonText({
    format_version: RECORD_FORMAT,
    ...serviceRecordSchema.parse(service),
  });
}
