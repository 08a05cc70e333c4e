// Moves many outdated services to today's settings, a few at a time, until one fails.

import { groupBy } from "#base/grouping.ts";
import {
  chosenCluster,
  clusterSpecOf,
} from "#serving/manifest/cluster-spec.ts";
import { hashOf } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { hasPassed, isScaled } from "../record/attempt.ts";
import type { Ledger } from "../record/ledger.ts";
import { attemptFolderOf, withAttemptFolder } from "../record/placement.ts";
import { deployedAmong } from "../record/queries.ts";
import {
  type History,
  type SubmissionRecord,
  isChanging,
  mainAttempt,
} from "../record/record.ts";
import type { Assignment } from "./assign-versions.ts";

/** True if today's settings would give a version that has passed another service. Its number of GPUs is taken as given, since sizing reads the model. */
export function isOutdated(
  record: SubmissionRecord,
  settings: Settings,
): boolean {
  const { service, weights, submission } = mainAttempt(record);
  const chosen = chosenCluster(settings, submission.serving.cluster);
  if (!record.deployed_at || !service || !weights || !chosen) {
    return false;
  }
  const today = {
    ...service,
    installation: settings.installation,
    cluster: chosen[0],
    ...clusterSpecOf(chosen[1], settings, {
      ...weights,
      largestTensorBytes: 0,
    }),
  };
  const folder = attemptFolderOf(service);
  return (
    hashOf(withAttemptFolder(today, folder, submission.model_repo)) !==
    hashOf(service)
  );
}

/** Starts queued moves while fewer than the limit are under way. The versions on one service move together. */
function startMoves(
  ledger: Ledger,
  assigned: ReadonlyMap<string, Assignment>,
  settings: Settings,
): void {
  const byService = (state: History["upgrade"]): SubmissionRecord[][] => [
    ...groupBy(
      ledger.records.filter(({ upgrade }) => upgrade === state),
      (record) => mainAttempt(record).service?.name,
    ).values(),
  ];
  const ready = byService("queued").filter((group) => !group.some(isChanging));
  const cluster = ready[0]?.[0]?.serving?.service.cluster;
  // Until the settings have worked for one service, only one tries them.
  const isProven = deployedAmong(ledger.records).some(
    (record) =>
      record.serving.service.cluster === cluster &&
      !isOutdated(record, settings),
  );
  const room =
    (isProven ? settings.pipeline.max_parallel : 1) -
    byService("moving").length;
  for (const { id } of ready.slice(0, Math.max(0, room)).flat()) {
    const submission = assigned.get(id)?.submission;
    if (submission) {
      ledger.apply(id, { type: "started", submission, at: ledger.stamp.at });
      ledger.apply(id, { type: "noted", field: "upgrade", value: "moving" });
    }
  }
}

function nextState(
  record: SubmissionRecord,
  assignment: Assignment | undefined,
  hasFailed: boolean,
  settings: Settings,
): History["upgrade"] {
  const { status, upgrade, candidate, serving } = record;
  const state =
    assignment?.requestType === "upgrade" && upgrade !== "moving"
      ? "queued"
      : upgrade;
  if (!state || !assignment || !isOutdated(record, settings)) {
    return undefined;
  }
  if (state === "moving" && candidate && !candidate.failure) {
    const hasBegun = status !== "deployed" || hasPassed(candidate, "render");
    return hasFailed && !hasBegun ? "halted" : state;
  }
  if (status === "idle") {
    return undefined;
  }
  if (hasFailed) {
    return "halted";
  }
  // A move has ended, unless an edit of the replicas took its place.
  if (state === "moving") {
    return isScaled(serving) ? "queued" : undefined;
  }
  return state;
}

export function advanceUpgrades(
  ledger: Ledger,
  assignments: readonly Assignment[],
  settings: Settings,
): void {
  const assigned = new Map(assignments.map((one) => [one.id, one]));
  const hasFailed = ledger.records.some(
    ({ upgrade, candidate }) => upgrade === "moving" && candidate?.failure,
  );
  for (const record of ledger.records) {
    const { id, upgrade, candidate } = record;
    const value = nextState(record, assigned.get(id), hasFailed, settings);
    if (value === upgrade) {
      continue;
    }
    ledger.apply(id, { type: "noted", field: "upgrade", value });
    if (upgrade === "moving" && candidate && !candidate.failure) {
      ledger.apply(id, { type: "moveCancelled" });
    }
  }
  startMoves(ledger, assigned, settings);
}
