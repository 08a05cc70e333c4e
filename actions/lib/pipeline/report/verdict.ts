// Where a version stands, in a word and a sentence. Every view of a record starts from this.

import { listOf, plural } from "../../base/format.ts";
import { gpusHeldBy } from "../../serving/manifest/service.ts";
import { stressSummary } from "../../serving/stress/verdict.ts";
import type { Settings } from "../../spec/settings/schema.ts";
import {
  type Holder,
  type Waiting,
  holdersOf,
  queueOf,
} from "../planner/gpu-queue.ts";
import type { RepoState } from "../planner/planner.ts";
import { deployedAmong, latestAttempt, stageOf } from "../record/attempts.ts";
import type { Attempt, Stage, SubmissionRecord } from "../record/record.ts";

const DOING: Record<Stage, [title: string, line: string]> = {
  check: ["Checking", "The model's headers and tokenizer are next."],
  upload: ["Uploading", "Its weights are on their way to the store."],
  render: ["Queued", "It waits for GPUs."],
  deploy: [
    "Starting",
    "Its manifest is committed, and its service is on its way up.",
  ],
  stress: ["Stressing", "Its service is up, and the stress check is next."],
};

const STOPPED = {
  removed: ["🧹", "Torn down", "Its file was removed."],
  replaced: ["🧹", "Replaced", "Its file means another version now."],
  expired: [
    "🧹",
    "Expired",
    "It had no result within the time that a preview has.",
  ],
  withdrawn: [
    "🧹",
    "Withdrawn",
    "Its pull request was closed, pushed to or unlabelled.",
  ],
  paused: ["⏸️", "Paused", "Its file says active: false."],
  retired: ["⏸️", "Retired", "A redeploy, or pinned: true, brings it back."],
} as const;

/** What a record's report needs to know of the others. */
export interface ReportContext {
  settings: Settings;
  queue: ReadonlyMap<string, Waiting>;
  holders: ReadonlyMap<string, Holder>;
  /** The id that serves each file. */
  serving: ReadonlyMap<string, string>;
}

export interface Verdict {
  icon: string;
  title: string;
  /** Plain text. */
  line: string;
}

export function reportContextOf({
  records,
  settings,
}: RepoState): ReportContext {
  const serving = new Map(
    deployedAmong(records).map(({ file, id }) => [file, id]),
  );
  return {
    settings,
    queue: queueOf(records, settings),
    holders: holdersOf(records),
    serving,
  };
}

export function describeWaiting({
  place,
  holders,
  blockedBy,
  isStuck,
}: Waiting): string {
  if (blockedBy.length > 0) {
    return `It fits only without ${listOf(blockedBy)}, ${isStuck ? "so it waits until other GPUs are freed" : "which will stop first"}.`;
  }
  const held = holders.map(
    ({ service, ids }) =>
      `${ids[0] ?? `${service.name}, which is stopping`} (${plural(gpusHeldBy(service), "GPU")})`,
  );
  return `It is number ${place} in the queue for GPUs.${held.length > 0 ? ` They are held by ${listOf(held)}.` : ""}`;
}

function fateOfService(
  { service, leaving, status }: SubmissionRecord,
  { holders }: ReportContext,
): string {
  const others = holders.get(service?.name ?? "")?.ids ?? [];
  if (leaving.length > 0) {
    return "Its service is stopping.";
  }
  return others.length > 0
    ? `Its service stays, for ${listOf(others)}.`
    : `It holds no GPU, and its weights stay in the store${status === "torndown" ? " until gc takes them" : ""}.`;
}

/** What an attempt came to, wherever it ran. */
export function outcomeOf(attempt: Attempt): Verdict {
  const stage = stageOf(attempt);
  if (attempt.failure) {
    return { icon: "❌", title: "Failed", line: attempt.failure.message };
  }
  if (stage === undefined) {
    return {
      icon: "✅",
      title: "Passed",
      line: attempt.stress ? stressSummary(attempt.stress) : "",
    };
  }
  const [title, line] = DOING[stage];
  return { icon: "⏳", title, line };
}

export function verdictOf(
  record: SubmissionRecord,
  context: ReportContext,
): Verdict {
  const attempt = latestAttempt(record);
  const outcome = outcomeOf(attempt);
  const waiting = context.queue.get(record.id);
  if (record.status === "inactive" && record.reason === "replaced") {
    return record.move
      ? outcome
      : {
          icon: "⏸️",
          title: "Displaced",
          line: "It has made room for its successor, and comes back if that fails.",
        };
  }
  if ("reason" in record) {
    if (record.reason === "previewed") {
      return outcome;
    }
    const [icon, title, line] = STOPPED[record.reason];
    const isRetired = record.reason === "retired";
    const parts = [
      isRetired && record.retired?.why,
      line,
      fateOfService(record, context),
    ];
    return {
      icon,
      title:
        isRetired && record.status === "torndown"
          ? `${title} and torn down`
          : title,
      line: parts.filter(Boolean).join(" "),
    };
  }
  if (waiting && stageOf(attempt) === "render") {
    return { ...outcome, line: describeWaiting(waiting) };
  }
  return outcome.title === "Passed"
    ? { ...outcome, title: "Deployed" }
    : outcome;
}
