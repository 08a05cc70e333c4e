// Finds the versions that a user means by an id, a name or a file.

import { sortBy } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import {
  type DeployedRecord,
  type SubmissionRecord,
  isDeployed,
  isTemporary,
  statusOf,
} from "./record.ts";

export function recordsNamed(
  records: readonly SubmissionRecord[],
  target: string,
): SubmissionRecord[] {
  return records.filter(
    (record) =>
      record.id === target ||
      record.file === target ||
      (!isTemporary(record) && nameOf(record.file) === target),
  );
}

/** Like `recordsNamed`, but throws if there are none. */
export function requireNamed(
  records: readonly SubmissionRecord[],
  target: string,
): [SubmissionRecord, ...SubmissionRecord[]] {
  const [first, ...others] = recordsNamed(records, target);
  if (first === undefined) {
    throw new InputError(`No record has the id or the file ${target}.`, {
      fix: "Run paddock status --all to list every version.",
    });
  }
  return [first, ...others];
}

function notDeployed(target: string, record: SubmissionRecord): InputError {
  return record.wish === "sleep"
    ? new InputError(`${target} is idle, so it has no server.`, {
        fix: `Run paddock wake ${record.id} first.`,
      })
    : new InputError(`${target} is ${statusOf(record)}, not deployed.`, {
        fix: "paddock status lists what is deployed.",
      });
}

/** The newest version that serves the name, or else one that is idle or is waking. */
export function passedNamed(
  records: readonly SubmissionRecord[],
  target: string,
): SubmissionRecord {
  const named = requireNamed(records, target);
  const record =
    sortBy(named.filter(isDeployed), ["created_at"]).at(-1) ??
    named.find(({ deployed_at, wish }) => deployed_at && wish !== "yield");
  if (record === undefined) {
    throw notDeployed(target, named.at(-1) ?? named[0]);
  }
  return record;
}

export function deployedNamed(
  records: readonly SubmissionRecord[],
  target: string,
): DeployedRecord {
  const record = passedNamed(records, target);
  if (!isDeployed(record)) {
    throw notDeployed(target, record);
  }
  return record;
}
