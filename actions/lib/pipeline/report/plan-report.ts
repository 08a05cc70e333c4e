// Plans and the state of the records, in words.

import {
  code,
  document,
  noteList,
  plain,
  table,
} from "#base/documents/markdown.ts";
import { excerpt } from "#base/documents/printable.ts";
import { listOf, plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { sum } from "#base/units.ts";
import { gpusHeldBy } from "#serving/manifest/service.ts";
import { blendsOf } from "../planner/blends.ts";
import { holdersOf } from "../planner/gpu-queue.ts";
import type { Plan, RepoState } from "../planner/planner.ts";
import { problemsOf } from "../planner/problems.ts";
import { nameOfEvent } from "../record/events.ts";
import type { LedgerEntry } from "../record/ledger.ts";
import { type SubmissionRecord, publicStatus } from "../record/record.ts";
import { takeWithin } from "./fit.ts";
import { headlineOf, reportContextOf } from "./headline.ts";

export const NO_CLUSTER =
  "paddock.yaml names no cluster yet, so nothing is deployed.";
const LARGEST_ALERT_BYTES = 60_000;
const LONGEST_DETAIL = 100;

export interface PlannedChange {
  id: string;
  file: string;
  /** As the plan leaves it. */
  status: string;
  /** The events' names, each once. */
  events: string[];
}

export function changesOf({ records, entries }: Plan): PlannedChange[] {
  const byId = groupBy(entries, ({ id }) => id);
  return records.flatMap((record) => {
    const { id, file } = record;
    const events = [
      ...new Set(byId.get(id)?.map(({ event }) => nameOfEvent(event).name)),
    ];
    return events.length > 0
      ? [{ id, file, status: publicStatus(record), events }]
      : [];
  });
}

function isBookkeeping({ event }: LedgerEntry): boolean {
  return event.type === "noted"
    ? event.field === "changes"
    : event.type === "claimed" && event.claim !== undefined;
}

/** What a plan does to each record, in words. Bookkeeping is named only where nothing else happens. */
function actionsOf({ entries }: Plan): Map<string, string> {
  const actions = [...groupBy(entries, ({ id }) => id)].map(([id, own]) => {
    const notable = own.filter((entry) => !isBookkeeping(entry));
    const words = (notable.length > 0 ? notable : own).map(
      ({ event }) => nameOfEvent(event).words,
    );
    return [id, [...new Set(words)].join(", ")] as const;
  });
  return new Map(actions);
}

/** It holds ids and no user's text, which could close an issue or skip a workflow. */
export function commitMessage(planned: Plan, run: string): string {
  const actions = actionsOf(planned);
  const lines = changesOf(planned).map(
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
      ? table([["Version", "File", "Plan", "Then"], ...rows])
      : "The records say what the files do.",
    leaving.length > 0 &&
      `To delete: ${leaving.map(({ service }) => code(service.name)).join(", ")}.`,
    noteList(problemsOf(planned, now)),
  ]);
}

export function statusReport(
  repo: RepoState,
  shown: readonly SubmissionRecord[],
): string {
  const context = reportContextOf(repo);
  const rows = shown.map((record) => {
    const { standing, title, line } = headlineOf(record, context);
    return [
      code(record.id),
      code(record.file),
      title,
      standing.kind === "deployed"
        ? code(record.serving?.endpoint.url ?? "")
        : plain(excerpt(line, LONGEST_DETAIL)),
    ];
  });
  for (const { id, file, missing } of blendsOf(repo)) {
    const cause = `${listOf(missing)} must be deployed.`;
    rows.push([
      code(id),
      code(file),
      ...(missing.length > 0
        ? ["Not routed", plain(cause)]
        : ["Routed", "By the gateway"]),
    ]);
  }
  const held = sum(
    [...context.holders.values()].map(({ service }) => gpusHeldBy(service)),
  );
  const { max_gpus } = repo.settings.policy;
  return document([
    rows.length > 0 &&
      table([["Version", "File", "State", "Endpoint or cause"], ...rows]),
    `${plural(context.holders.size, "service")} on ${plural(held, "GPU")}${max_gpus === undefined ? "" : ` of ${max_gpus}`}.`,
  ]);
}

/** The text of the operator's issue. Undefined where all is well. */
export function alertReport(troubles: readonly string[]): string | undefined {
  const lines = takeWithin(
    troubles.map((trouble) => noteList([trouble])),
    LARGEST_ALERT_BYTES,
  );
  return troubles.length === 0
    ? undefined
    : document([
        `The scheduled run found ${plural(troubles.length, "thing")} dead or stuck. This issue closes by itself once none is left.`,
        lines.join("\n"),
      ]);
}
