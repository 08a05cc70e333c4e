// The text of plans, commit messages and the operator's alert issue.

import { partition, uniq } from "es-toolkit";
import { code, document, noteList, table } from "#base/documents/markdown.ts";
import { plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import type { Plan } from "../planner/planner.ts";
import { problemsOf } from "../planner/problems.ts";
import { noteChanges } from "../record/events.ts";
import type { LedgerEntry } from "../record/ledger.ts";
import { statusOf } from "../record/record.ts";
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

/** Quiet events change nothing that a user sees. */
export function changesOf({ records, entries }: Plan): PlannedChange[] {
  const byId = groupBy(
    entries.filter(({ isQuiet }) => !isQuiet),
    ({ id }) => id,
  );
  return records.flatMap((record) => {
    const { id, file } = record;
    const events = uniq(byId.get(id)?.map(({ name }) => name) ?? []);
    return events.length > 0
      ? [{ id, file, status: statusOf(record), events }]
      : [];
  });
}

function isBookkeeping({ name, isQuiet }: LedgerEntry): boolean {
  return isQuiet ?? (name === "claim" || name === noteChanges([]).name);
}

/** The text of a plan's events, by version or service. Bookkeeping events are listed only if there are no others. */
function actionsOf({ entries }: Plan): Map<string, string> {
  const actions = [...groupBy(entries, ({ id }) => id)].map(([id, own]) => {
    const notable = own.filter((entry) => !isBookkeeping(entry));
    return [
      id,
      uniq((notable.length > 0 ? notable : own).map(({ name }) => name)).join(
        ", ",
      ),
    ] as const;
  });
  return new Map(actions);
}

/** Contains only ids and fixed text, because a user's text could close an issue or skip a workflow. */
export function commitMessage(planned: Plan, run: string): string {
  const statuses = new Map(
    planned.records.map((record) => [record.id, statusOf(record)]),
  );
  const [versions, services] = partition([...actionsOf(planned)], ([id]) =>
    statuses.has(id),
  );
  const lines = [
    ...versions.map(([id, text]) => `${id}: ${text} (${statuses.get(id)})`),
    ...services.map(([name, text]) => `${name}: ${text}`),
  ];
  const [subject = "Move the records to the current format", ...rest] =
    (versions.length || services.length) > 1
      ? [`Update ${plural(lines.length, "record")}`, ...lines]
      : lines;
  return [subject, rest.join("\n"), `Run: ${run}\n`]
    .filter(Boolean)
    .join("\n\n");
}

export function planReport(planned: Plan, now: number): string {
  const actions = actionsOf(planned);
  const rows = changesOf(planned).map((change) => [
    code(change.id),
    code(change.file),
    actions.get(change.id) ?? "",
    change.status,
  ]);
  const leaving = [...planned.services.values()].filter(
    ({ phase }) => phase === "draining" || phase === "deleting",
  );
  return document([
    rows.length > 0
      ? table([["Version", "File", "Plan", "New status"], ...rows])
      : "Nothing to do: the records match the submission files.",
    leaving.length > 0 &&
      `To delete: ${leaving.map(({ spec }) => code(spec.name)).join(", ")}.`,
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
