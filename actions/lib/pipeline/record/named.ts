// Finds the versions that a user means by an id, a name or a file.

import { InputError } from "#base/errors.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import { deployedAmong } from "./queries.ts";
import {
  type DeployedRecord,
  type SubmissionRecord,
  isTemporary,
  publicStatus,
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
  return record.status === "idle"
    ? new InputError(`${target} is idle, so it has no server.`, {
        fix: `Run paddock wake ${record.id} first.`,
      })
    : new InputError(`${target} is ${publicStatus(record)}, not deployed.`, {
        fix: "paddock status lists what is deployed.",
      });
}

/** The version that serves the name, or else the one that is idle or is resuming. */
export function passedNamed(
  records: readonly SubmissionRecord[],
  target: string,
): SubmissionRecord {
  const named = requireNamed(records, target);
  const [record] = [
    ...deployedAmong(named),
    ...named.filter(({ status }) => status === "idle" || status === "resuming"),
  ];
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
  if (record.status !== "deployed") {
    throw notDeployed(target, record);
  }
  return record;
}
