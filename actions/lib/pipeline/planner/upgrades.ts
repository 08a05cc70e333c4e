// Moves many outdated services to today's settings, a few at a time, until one fails.

import { groupBy } from "#base/grouping.ts";
import { GIB } from "#base/units.ts";
import {
  chosenCluster,
  clusterSpecOf,
} from "#serving/manifest/cluster-spec.ts";
import { type Service, hasNameOf } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { type Attempt, hasPassed, isScaled } from "../record/attempt.ts";
import {
  CANCEL_MOVE,
  type Event,
  note,
  quietly,
  start,
} from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { attemptFolderOf, withAttemptFolder } from "../record/placement.ts";
import { deployedAmong } from "../record/queries.ts";
import {
  type SubmissionRecord,
  isChanging,
  isDeployed,
} from "../record/record.ts";
import type { Assignment } from "./assign-versions.ts";

type Place = SubmissionRecord["upgrade"];

/** The attempt's service under today's settings, with its old name. What was sized from the model is taken as given. */
export function serviceToday(
  { service, weights, submission }: Attempt,
  settings: Settings,
): Service | undefined {
  const chosen = chosenCluster(settings, submission.serving.cluster);
  if (!service || !weights || !chosen) {
    return undefined;
  }
  const largestTensorBytes = (service.streamer?.buffer_gib ?? 0) * GIB;
  const today = {
    ...service,
    installation: settings.installation,
    cluster: chosen[0],
    adapters: service.adapters && {
      ...service.adapters,
      disk_gib: chosen[1].adapter_disk_gib,
    },
    ...clusterSpecOf(chosen[1], settings, { ...weights, largestTensorBytes }),
  };
  return {
    ...withAttemptFolder(today, attemptFolderOf(service)),
    name: service.name,
  };
}

/** True if today's settings would give a deployed or idle version another service. */
export function isOutdated(
  { main, deployed_at }: SubmissionRecord,
  settings: Settings,
): boolean {
  const today = deployed_at && serviceToday(main, settings);
  return today ? !hasNameOf(today) : false;
}

function notePlace(upgrade: Place): Event {
  return quietly(note("note its place in the redeploy", { upgrade }));
}

/** Starts queued moves while fewer than the limit are under way. The versions on one service move together. */
function startMoves(
  ledger: Ledger,
  assigned: ReadonlyMap<string, Assignment>,
  settings: Settings,
): void {
  const byService = (state: Place): SubmissionRecord[][] => [
    ...groupBy(
      ledger.records.filter(({ upgrade }) => upgrade === state),
      (record) => record.main.service?.name,
    ).values(),
  ];
  const ready = byService("queued").filter((group) => !group.some(isChanging));
  const cluster = ready[0]?.[0]?.main.service?.cluster;
  // Until one service of the cluster is deployed under today's paddock.yaml, only one at a time moves to it.
  const isProven = deployedAmong(ledger.records).some(
    (record) =>
      record.main.service.cluster === cluster && !isOutdated(record, settings),
  );
  const room =
    (isProven ? settings.pipeline.max_parallel : 1) -
    byService("moving").length;
  for (const { id } of ready.slice(0, Math.max(0, room)).flat()) {
    const submission = assigned.get(id)?.submission;
    if (submission) {
      ledger.apply(id, start(submission, ledger.stamp.at));
      ledger.apply(id, notePlace("moving"));
    }
  }
}

function nextState(
  record: SubmissionRecord,
  assignment: Assignment | undefined,
  hasFailed: boolean,
  settings: Settings,
): Place {
  const { wish, upgrade, move, main } = record;
  const state =
    assignment?.requestType === "upgrade" && upgrade !== "moving"
      ? "queued"
      : upgrade;
  if (!state || !assignment || !isOutdated(record, settings)) {
    return undefined;
  }
  if (state === "moving" && move && !move.failure) {
    const hasBegun = !isDeployed(record) || hasPassed(move, "render");
    return hasFailed && !hasBegun ? "halted" : state;
  }
  if (wish === "sleep") {
    return undefined;
  }
  if (hasFailed) {
    return "halted";
  }
  // The move is over. If an edit of the replicas cancelled it, the version queues again.
  if (state === "moving") {
    return isScaled(main) ? "queued" : undefined;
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
    ({ upgrade, move }) => upgrade === "moving" && move?.failure,
  );
  for (const record of ledger.records) {
    const { id, upgrade, move } = record;
    const value = nextState(record, assigned.get(id), hasFailed, settings);
    if (value === upgrade) {
      continue;
    }
    ledger.apply(id, notePlace(value));
    if (upgrade === "moving" && move && !move.failure) {
      ledger.apply(id, CANCEL_MOVE);
    }
  }
  startMoves(ledger, assigned, settings);
}
