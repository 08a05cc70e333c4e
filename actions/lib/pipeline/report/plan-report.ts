// The text of plans, commit messages and the operator's alert issue.

import { uniq } from "es-toolkit";
import { code, document, noteList, table } from "#base/documents/markdown.ts";
import { plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { holdersOf } from "../planner/holders.ts";
import type { Plan } from "../planner/planner.ts";
import { problemsOf } from "../planner/problems.ts";
import { nameOfEvent } from "../record/events.ts";
import type { LedgerEntry } from "../record/ledger.ts";
import { publicStatus } from "../record/record.ts";
import { takeWithin } from "./fit.ts";

export const NO_CLUSTER =
  "paddock.yaml names no cluster yet, so nothing is deployed.";
const MAX_ALERT_BYTES = 60_000;

export interface PlannedChange {
  id: string;
  file: string;
  /** The record's status after the plan. */
  status: string;
  /** The names of the events, without duplicates. */
  events: string[];
}

function eventsOf(
  records: Plan["records"],
  entries: Plan["entries"],
): PlannedChange[] {
  const byId = groupBy(entries, ({ id }) => id);
  return records.flatMap((record) => {
    const { id, file } = record;
    const own = byId.get(id) ?? [];
    const events = uniq(own.map(({ event }) => nameOfEvent(event).name));
    return events.length > 0
      ? [{ id, file, status: publicStatus(record), events }]
      : [];
  });
}

/** The note of a file's own fingerprint changes nothing that a user sees. */
export function changesOf({ records, entries }: Plan): PlannedChange[] {
  const shown = entries.filter(
    ({ event }) => event.type !== "noted" || event.field !== "file_fingerprint",
  );
  return eventsOf(records, shown);
}

function isBookkeeping({ event }: LedgerEntry): boolean {
  return event.type === "noted"
    ? event.field === "changes" || event.field === "file_fingerprint"
    : event.type === "claimed" && event.claim !== undefined;
}

/** The text of a plan's events, by record id. Bookkeeping events are listed only if there are no others. */
function actionsOf({ entries }: Plan): Map<string, string> {
  const actions = [...groupBy(entries, ({ id }) => id)].map(([id, own]) => {
    const notable = own.filter((entry) => !isBookkeeping(entry));
    const words = (notable.length > 0 ? notable : own).map(
      ({ event }) => nameOfEvent(event).words,
    );
    return [id, uniq(words).join(", ")] as const;
  });
  return new Map(actions);
}

/** Contains only ids and fixed text, because a user's text could close an issue or skip a workflow. */
export function commitMessage(planned: Plan, run: string): string {
  const actions = actionsOf(planned);
  const lines = eventsOf(planned.records, planned.entries).map(
    ({ id, status }) => `${id}: ${actions.get(id)} (${status})`,
  );
  const subject =
    lines.length === 1
      ? lines
      : [`Update ${plural(lines.length, "record")}`, "", ...lines];
  return `${subject.join("\n")}\n\nRun: ${run}\n`;
}

export function planReport(planned: Plan, now: number): string {
  const actions = actionsOf(planned);
  const rows = changesOf(planned).map((change) => [
    code(change.id),
    code(change.file),
    actions.get(change.id) ?? "",
    change.status,
  ]);
  const leaving = [...holdersOf(planned.records).values()].filter(
    ({ ids }) => ids.length === 0,
  );
  return document([
    rows.length > 0
      ? table([["Version", "File", "Plan", "New status"], ...rows])
      : "Nothing to do: the records match the submission files.",
    leaving.length > 0 &&
      `To delete: ${leaving.map(({ service }) => code(service.name)).join(", ")}.`,
    noteList(problemsOf(planned, now)),
  ]);
}

/** The body of the operator's alert issue. Undefined if there are no problems. */
export function alertReport(problems: readonly string[]): string | undefined {
  const lines = takeWithin(
    problems.map((problem) => noteList([problem])),
    MAX_ALERT_BYTES,
  );
  return problems.length === 0
    ? undefined
    : document([
        `The scheduled run found ${plural(problems.length, "problem")}. This issue closes automatically once all are fixed.`,
        lines.join("\n"),
      ]);
}
