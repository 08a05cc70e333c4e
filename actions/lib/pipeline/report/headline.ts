// A version's phase as an icon, a title and one line of text.

import { formatTime, listOf, plural } from "#base/format.ts";
import { costPerHour, gpusHeldBy } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { type Waiting, queueOf } from "../planner/gpu-queue.ts";
import { type Holder, holdersOf } from "../planner/budgets.ts";
import type { RepoState } from "../planner/planner.ts";
import { type Phase, phaseOf } from "../planner/phase.ts";
import { type Target, routesOf } from "../planner/routes.ts";
import { type Services, servicesOf } from "../record/service-record.ts";
import type { SubmissionRecord } from "../record/record.ts";
import { STAGES } from "../record/stages.ts";
import { stressSummary } from "./stress-summary.ts";

const STOPPED = {
  removed: ["🧹", "Torn down", "The submission file was removed."],
  replaced: [
    "🧹",
    "Replaced",
    "An edit of the submission file replaced this version.",
  ],
  expired: ["🧹", "Expired", "The preview timed out before it had a result."],
  withdrawn: [
    "🧹",
    "Withdrawn",
    "The pull request was closed, got a new commit or lost its preview label.",
  ],
  unneeded: [
    "🧹",
    "Torn down",
    "No version waits for this reference any more.",
  ],
  paused: ["⏸️", "Paused", "The submission file says active: false."],
  retired: [
    "⏸️",
    "Retired",
    "To bring it back, dispatch a redeploy or set pinned: true.",
  ],
} as const;

/** What a record's report needs to know about the other records. */
export interface ReportContext {
  settings: Settings;
  queue: ReadonlyMap<string, Waiting>;
  holders: ReadonlyMap<string, Holder>;
  services: Services;
  files: RepoState["files"];
  /** By submission file. */
  routes: ReadonlyMap<string, Target[]>;
}

export function reportContextOf(repo: RepoState): ReportContext {
  const { records, services, settings, files } = repo;
  return {
    settings,
    files,
    queue: queueOf(repo),
    holders: holdersOf(repo),
    services,
    routes: routesOf(records),
  };
}

/** True until the pods of a service that this version was the last to use are gone. */
export function isStopping(
  record: SubmissionRecord,
  { services }: ReportContext,
): boolean {
  return servicesOf(record, services).some(
    ({ phase }) => phase === "draining" || phase === "deleting",
  );
}

/** Undefined unless the version shares its name with another. */
export function describeShare(
  { id, file }: SubmissionRecord,
  { routes }: ReportContext,
): string | undefined {
  const targets = routes.get(file) ?? [];
  const own = targets.find((target) => target.id === id);
  return own && targets.length > 1 ? `${own.weight}% of its name` : undefined;
}

export function describeWaiting({
  place,
  holders,
  blockedBy,
  isStuck,
}: Waiting): string {
  if (blockedBy.length > 0) {
    return `This version needs the GPUs of ${listOf(blockedBy)}, ${isStuck ? "which must keep serving, so it waits until other GPUs are freed" : "which will stop first"}.`;
  }
  const held = holders.map(
    ({ service, ids }) =>
      `${ids[0] ?? `${service.name}, which is stopping`} (${plural(gpusHeldBy(service), "GPU")})`,
  );
  return `This version is number ${place} in the queue for GPUs.${held.length > 0 ? ` They are held by ${listOf(held)}.` : ""}`;
}

function describeService(
  record: SubmissionRecord,
  context: ReportContext,
): string {
  const others =
    context.holders.get(record.main.service?.name ?? "")?.ids ?? [];
  if (isStopping(record, context)) {
    return "Its service is stopping.";
  }
  return others.length > 0
    ? `Its service keeps running for ${listOf(others)}.`
    : `It holds no GPU, and its weights stay in the store${record.wish === "gone" ? " until gc deletes them" : ""}.`;
}

export function describeUnhealthy({
  since,
  cause,
}: {
  since: string;
  cause: string;
}): string {
  return `The service has been unhealthy since ${formatTime(since)}. ${cause}`;
}

function describeSaving(
  record: SubmissionRecord,
  { holders, settings }: ReportContext,
): string {
  const { service } = record.main;
  const since = `It has been idle since ${formatTime(record.idle_since ?? "")}`;
  const others = holders.get(service?.name ?? "")?.ids ?? [];
  if (service === undefined || others.length > 0) {
    return `${since}. Its service keeps running for ${listOf(others)}.`;
  }
  const cost = costPerHour(service, settings);
  const saving = cost
    ? ` and saves ${cost.toFixed(2)} an hour, or ${(24 * cost).toFixed(2)} a day`
    : "";
  const cause = service.adapters ? ". Its base has stopped too" : "";
  return `${since}${cause}, which frees ${plural(gpusHeldBy(service), "GPU")}${saving}.`;
}

export interface Headline {
  phase: Phase;
  icon: string;
  title: string;
  /** Plain text. */
  line: string;
}

function wordsFor(
  phase: Phase,
): readonly [icon: string, title: string, line: string] {
  switch (phase.kind) {
    case "working": {
      const { state, detail } = STAGES[phase.stage].label;
      return ["⏳", state, detail];
    }
    case "awaitingSource":
      return [
        "⏳",
        "Waiting for the source",
        "The model that it is compared with is measured first. paddock status shows how far it is.",
      ];
    case "queued": {
      const { state } = STAGES.render.label;
      return ["⏳", state, describeWaiting(phase.waiting)];
    }
    case "failed":
      return ["❌", "Failed", phase.failure.message];
    case "passed":
      return ["✅", "Passed", stressSummary(phase.attempt.stress)];
    case "deployed":
      return ["✅", "Deployed", stressSummary(phase.attempt.stress)];
    case "idle":
      return [
        "💤",
        "Idle",
        "A request through the gateway, or paddock wake, brings it back.",
      ];
    case "unhealthy":
      return ["🚨", "Unhealthy", describeUnhealthy(phase)];
    case "unrouted":
      return [
        "🚨",
        "Not routed",
        `The version is up, but the gateways may not send it requests until a later run has told them. ${phase.cause}`,
      ];
    case "standby":
      return [
        "⏸️",
        "On standby",
        `It takes no traffic, but keeps running until ${formatTime(phase.until)} or until its GPUs are needed. A revert brings it back at once.`,
      ];
    case "displaced":
      return [
        "⏸️",
        "Displaced",
        "Stopped to free GPUs for the next version. It resumes if that version fails.",
      ];
    case "stopped":
      return STOPPED[phase.reason];
  }
}

export function describePhase(phase: Phase): Headline {
  const [icon, title, line] = wordsFor(phase);
  return { phase, icon, title, line };
}

/** For a stopped version, adds the retirement's reason or the successor, and the state of its service. */
export function headlineOf(
  record: SubmissionRecord,
  context: ReportContext,
): Headline {
  const headline = describePhase(phaseOf(record, context));
  if (headline.phase.kind === "idle") {
    return {
      ...headline,
      line: `${describeSaving(record, context)} ${headline.line}`,
    };
  }
  if (headline.phase.kind !== "stopped") {
    return headline;
  }
  const { wish, reason, retired, file } = record;
  const successor = reason === "replaced" && context.routes.get(file)?.[0]?.id;
  const parts = [
    reason === "retired" && retired?.why,
    successor
      ? `Replaced by ${successor}.`
      : reason === "replaced" && record.provisional_id
        ? "A version with a new id replaced this one."
        : headline.line,
    describeService(record, context),
  ];
  const isTornDown = reason === "retired" && wish === "gone";
  return {
    ...headline,
    title: isTornDown ? "Retired and torn down" : headline.title,
    line: parts.filter(Boolean).join(" "),
  };
}
