// Where a version stands, in a word and a sentence.

import { listOf, plural } from "#base/format.ts";
import { gpusHeldBy } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import {
  type Holder,
  type Waiting,
  holdersOf,
  queueOf,
} from "../planner/gpu-queue.ts";
import type { RepoState } from "../planner/planner.ts";
import { type Standing, standingOf } from "../planner/standing.ts";
import { deployedAmong } from "../record/queries.ts";
import { type SubmissionRecord, mainAttempt } from "../record/record.ts";
import { STAGES } from "../record/stages.ts";
import { stressSummary } from "./stress-summary.ts";

const STOPPED = {
  removed: ["🧹", "Torn down", "Its file was removed."],
  replaced: [
    "🧹",
    "Replaced",
    "An edit of the submission file replaced this version.",
  ],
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
  record: SubmissionRecord,
  { holders }: ReportContext,
): string {
  const { leaving, status } = record;
  const others =
    holders.get(mainAttempt(record).service?.name ?? "")?.ids ?? [];
  if (leaving.length > 0) {
    return "Its service is stopping.";
  }
  return others.length > 0
    ? `Its service stays, for ${listOf(others)}.`
    : `It holds no GPU, and its weights stay in the store${status === "torndown" ? " until gc takes them" : ""}.`;
}

export interface Headline {
  standing: Standing;
  icon: string;
  title: string;
  /** Plain text. */
  line: string;
}

function wordsFor(
  standing: Standing,
): readonly [icon: string, title: string, line: string] {
  switch (standing.kind) {
    case "working": {
      const { state, detail } = STAGES[standing.stage].label;
      return ["⏳", state, detail];
    }
    case "queued":
      return [
        "⏳",
        STAGES.render.label.state,
        describeWaiting(standing.waiting),
      ];
    case "failed":
      return ["❌", "Failed", standing.failure.message];
    case "passed":
      return ["✅", "Passed", stressSummary(standing.attempt.stress)];
    case "deployed":
      return ["✅", "Deployed", stressSummary(standing.attempt.stress)];
    case "displaced":
      return [
        "⏸️",
        "Displaced",
        "Stopped to make room for the next version, and resumes if that one fails.",
      ];
    case "stopped":
      return STOPPED[standing.reason];
  }
}

export function describeStanding(standing: Standing): Headline {
  const [icon, title, line] = wordsFor(standing);
  return { standing, icon, title, line };
}

/** For a stopped version, it adds why it was retired or what replaced it, and what became of its service. */
export function headlineOf(
  record: SubmissionRecord,
  context: ReportContext,
): Headline {
  const headline = describeStanding(standingOf(record, context.queue));
  if (headline.standing.kind !== "stopped") {
    return headline;
  }
  const { status, reason, retired, file } = record;
  const successor = reason === "replaced" && context.serving.get(file);
  const parts = [
    reason === "retired" && retired?.why,
    successor ? `Replaced by ${successor}.` : headline.line,
    fateOfService(record, context),
  ];
  const isGone = reason === "retired" && status === "torndown";
  return {
    ...headline,
    title: isGone ? "Retired and torn down" : headline.title,
    line: parts.filter(Boolean).join(" "),
  };
}
