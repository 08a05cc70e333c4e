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
      (!isTemporary(record) &&
        [record.file, nameOf(record.file)].includes(target)),
  );
}

export function deployedNamed(
  records: readonly SubmissionRecord[],
  target: string,
): DeployedRecord {
  const named = recordsNamed(records, target);
  const [record] = deployedAmong(named);
  const last = named.at(-1);
  if (record === undefined) {
    throw new InputError(
      last
        ? `${target} is ${publicStatus(last)}, not deployed.`
        : `No record has the id or the file ${target}.`,
      {
        fix: "paddock status lists what is deployed. For a server of your own, name a file and add --url.",
      },
    );
  }
  return record;
}
