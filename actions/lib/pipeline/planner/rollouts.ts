// Decides which of a file's other versions keep running beside its own: until it is ready, as a canary's other side, or on standby.

import { sortBy } from "es-toolkit";
import { MINUTE_MS } from "#base/units.ts";
import type { Settings } from "#spec/settings/schema.ts";
import {
  CANCEL_EVALUATION,
  CANCEL_MOVE,
  note,
  quietly,
  standBy,
  stop,
} from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import {
  type SubmissionRecord,
  isDeployed,
  isEvaluating,
  openAttempt,
} from "../record/record.ts";
import { type Assignment, liveVersionsByFile } from "./assign-versions.ts";
import { bringBack, resumption } from "./come-back.ts";
import type { RepoState } from "./planner.ts";
import { isCanary, leadOf, otherSideOf } from "./routes.ts";

/** Stops a version that `own` has replaced. One that had the whole name may stand by, but not after a revert. */
function dismiss(
  ledger: Ledger,
  record: SubmissionRecord,
  own: SubmissionRecord,
): void {
  const { at } = ledger.stamp;
  const minutes = own.main.submission.rollout?.standby_minutes ?? 0;
  const standsBy =
    minutes > 0 &&
    isDeployed(record) &&
    own.predecessor === record.id &&
    record.created_at < own.created_at &&
    !own.reason;
  const until = new Date(Date.parse(at) + minutes * MINUTE_MS).toISOString();
  ledger.apply(
    record.id,
    standsBy ? standBy(until) : stop("gone", "replaced"),
    "stop",
  );
  if (record.woken_at && own.deployed_at) {
    // The requests that woke the old version now go to this one.
    ledger.apply(own.id, quietly(note("take over a wake", { woken_at: at })));
  }
}

function planFile(
  ledger: Ledger,
  ids: readonly string[],
  asked: SubmissionRecord,
  settings: Settings,
): void {
  if (asked.wish === "yield" && !openAttempt(asked)) {
    ledger.apply(asked.id, resumption(asked, ledger));
  }
  const own = ledger.get(asked.id);
  const versions = ids.map((id) => ledger.get(id));
  const sideOf = (
    record: SubmissionRecord | undefined,
  ): SubmissionRecord | undefined =>
    record?.reason === "paused" ? undefined : otherSideOf(record, ledger);
  const isOnItsWay = !isDeployed(own) && !own.reason && own.wish !== "sleep";
  const others = versions.filter((one) => one.deployed_at && one !== own);
  const lead = isOnItsWay ? leadOf(others) : own;
  const side = sideOf(own);
  const answering = isOnItsWay ? leadOf(others.filter(isDeployed)) : own;
  const kept = [own, lead, answering].flatMap((one) => [one, sideOf(one)]);
  for (const record of versions.filter(({ reason }) => reason !== "retired")) {
    if (record.wish === "standby" && record !== side) {
      if (own.reason ?? (record.standby_until ?? "") <= ledger.stamp.at) {
        ledger.apply(record.id, stop("gone", "replaced"));
      }
    } else if (!kept.includes(record)) {
      dismiss(ledger, record, own);
    } else if (record !== own && record.move) {
      ledger.apply(record.id, CANCEL_MOVE);
    } else if (
      record !== own &&
      isEvaluating(record) &&
      isOnItsWay &&
      own.created_at < record.created_at
    ) {
      // The evaluation's claim on the weights would hold up the revert.
      ledger.apply(record.id, CANCEL_EVALUATION);
    }
  }
  for (const record of new Set([lead, side])) {
    if (record && sideOf(record) === own) {
      // The file asks for this canary's other side again, so the canary no longer decides the shares.
      ledger.apply(
        record.id,
        note("end the canary", { predecessor: undefined }),
      );
    }
  }
  if (side && (side.reason ?? side.wish === "standby")) {
    ledger.apply(side.id, bringBack(side, ledger, settings), "start");
  }
  for (const record of new Set([lead, side])) {
    if (record?.wish === "yield" && (record === side || !openAttempt(own))) {
      ledger.apply(record.id, resumption(record, ledger));
    }
  }
}

/** For a file that cannot be read, the version that it last asked for. */
function lastAskedFor(
  versions: readonly SubmissionRecord[],
): SubmissionRecord | undefined {
  const sides = new Set(
    versions.map((record) => isCanary(record) && record.predecessor),
  );
  return sortBy(versions, [
    ({ wish, reason }) => wish !== "standby" && reason !== "retired",
    ({ id }) => !sides.has(id),
    ({ deployed_at }) => deployed_at === undefined,
  ]).at(-1);
}

/** An invalid file keeps its versions, and a file that is gone or has become a blend loses them. */
export function planRollouts(
  ledger: Ledger,
  { files, settings }: Pick<RepoState, "files" | "settings">,
  assignments: readonly Assignment[],
): void {
  const paths = new Set(
    files.flatMap(({ path, blend }) => (blend ? [] : path)),
  );
  const assigned = new Map(
    assignments.map(({ file, id }) => [file, ledger.get(id)]),
  );
  for (const [file, versions] of liveVersionsByFile(ledger)) {
    const own = assigned.get(file) ?? lastAskedFor(versions);
    const ids = versions.map(({ id }) => id);
    if (own && paths.has(file)) {
      planFile(ledger, ids, own, settings);
    } else {
      ids.forEach((id) => ledger.apply(id, stop("gone", "removed"), "stop"));
    }
  }
}
