// A record as JSON, in format 1: the main attempt's fields are at the top, and a second attempt is `move`.
import { z } from "zod";
import { jsonText, parseStored } from "#base/documents/parse-json.ts";
import { asPassed, attemptSchema } from "./attempt.ts";
import {
  type State,
  type SubmissionRecord,
  historySchema,
  identitySchema,
  mainAttempt,
  publicStatus,
  stopSchema,
  pendingOrFailed,
} from "./record.ts";

const stateFieldsSchema = z.object({
  format_version: z.literal(1),
  status: z.enum(["pending", "deployed", "failed", "inactive", "torndown"]),
  reason: z.string().optional(),
  deployed_at: z.iso.datetime().optional(),
  move: attemptSchema.optional(),
  restore: attemptSchema.optional(),
  evaluating: attemptSchema.optional(),
});

/** The stored reasons of the states that are stored as `inactive`, and may resume. */
const REASONS: Partial<Record<State["status"], string>> = {
  displaced: "replaced",
  idle: "idle",
};

function stateOf(json: unknown): State {
  const {
    status,
    reason,
    deployed_at,
    move: candidate,
    restore,
    evaluating,
  } = stateFieldsSchema.parse(json);
  const main = attemptSchema.parse(json);
  if (status === "pending" || status === "failed") {
    return deployed_at === undefined
      ? pendingOrFailed(main)
      : { status: "resuming", restart: main, deployed_at, candidate };
  }
  const mayResume =
    status === "inactive" && (reason === "replaced" || reason === "idle");
  if (status !== "deployed" && !mayResume) {
    return { ...stopSchema.parse(json), last: main };
  }
  const passed = { deployed_at: z.string().parse(deployed_at), candidate };
  return status === "deployed"
    ? { status, serving: asPassed(main), restore, evaluating, ...passed }
    : {
        status: reason === "idle" ? "idle" : "displaced",
        last: main,
        ...passed,
      };
}

const recordSchema = z.unknown().transform((json): SubmissionRecord => ({
  ...identitySchema.parse(json),
  ...historySchema.parse(json),
  ...stateOf(json),
}));

export function recordPath(id: string): string {
  return `records/${id}.json`;
}

export function parseRecord(path: string, text: string): SubmissionRecord {
  return parseStored(`The record ${path}`, text, recordSchema);
}

/** The stored JSON, which `--json` also prints. Keys follow the schemas' order, to keep diffs small. */
export function recordJson(record: SubmissionRecord): object {
  const { id, ...identity } = identitySchema.parse(record);
  const { deployed_at, candidate, restore, evaluating } = record;
  return {
    format_version: 1,
    id,
    status: publicStatus(record),
    ...identity,
    ...attemptSchema.parse(mainAttempt(record)),
    deployed_at,
    move: deployed_at && candidate && attemptSchema.parse(candidate),
    restore: restore && attemptSchema.parse(restore),
    evaluating: evaluating && attemptSchema.parse(evaluating),
    ...historySchema.parse(record),
    reason: record.reason ?? REASONS[record.status],
  };
}

export function recordText(record: SubmissionRecord): string {
  return jsonText(recordJson(record));
}
