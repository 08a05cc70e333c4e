// Chooses the versions that an evaluation compares with.

import { sortBy } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import type { Subject } from "#serving/evaluation/stored.ts";
import { evaluationOptionsOf } from "#spec/settings/evaluation-schema.ts";
import { isVersionId } from "#spec/submission/id.ts";
import { type Attempt, stageOf } from "../record/attempt.ts";
import { lastStart, latestServing } from "../record/queries.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  mainAttempt,
  openAttempt,
} from "../record/record.ts";

export interface Rival extends Subject {
  id: string;
}

export interface Rivals {
  /** The version that `against` names, or else the predecessor. */
  rival?: Rival;
  /** A version that the same pull request started. It stands in for a missing predecessor, so that a sweep can be ranked. */
  sibling?: Rival;
}

/** Undefined until the version's weights are known. */
export function asRival(
  record: SubmissionRecord | undefined,
): Rival | undefined {
  const weights = record && mainAttempt(record).weights?.name;
  return record && weights !== undefined
    ? { id: record.id, fingerprint: record.fingerprint, weights }
    : undefined;
}

function predecessorOf(
  record: SubmissionRecord,
  records: readonly SubmissionRecord[],
): SubmissionRecord | undefined {
  const file = record.preview?.path ?? record.file;
  const isItself = (other: SubmissionRecord): boolean =>
    other.fingerprint === record.fingerprint &&
    other.model?.commit === record.model?.commit;
  return latestServing(
    records.filter(
      (other) =>
        other.file === file &&
        stageOf(mainAttempt(other)) === undefined &&
        !isItself(other) &&
        (!record.evaluating || other.created_at < record.created_at),
    ),
  );
}

function batchOf(record: SubmissionRecord): string | number | undefined {
  const start = lastStart(record);
  return record.preview?.run ?? start?.pull?.number ?? start?.commit;
}

/** The one that the others were compared with, or else the first that has replies. */
function siblingOf(
  record: SubmissionRecord,
  records: readonly SubmissionRecord[],
): SubmissionRecord | undefined {
  const batch = batchOf(record);
  const siblings = records.filter(
    (other) =>
      batch !== undefined &&
      other.id !== record.id &&
      batchOf(other) === batch &&
      mainAttempt(other).evaluation?.measured?.conversations,
  );
  const rivals = siblings.map(
    (other) => mainAttempt(other).evaluation?.comparison?.against,
  );
  return sortBy(siblings, [({ id }) => !rivals.includes(id), "id"])[0];
}

export function rivalsOf(
  record: SubmissionRecord,
  records: readonly SubmissionRecord[],
): Rivals {
  const { submission } = openAttempt(record) ?? latestAttempt(record);
  const { against } = evaluationOptionsOf(submission);
  return against === "predecessor" || against === "source"
    ? {
        rival: asRival(predecessorOf(record, records)),
        sibling: asRival(siblingOf(record, records)),
      }
    : { rival: asRival(records.find(({ id }) => id === against)) };
}

/** Throws if `against` is an id that no version has. */
export function assertRival(
  { submission }: Pick<Attempt, "submission">,
  { rival }: Rivals,
): void {
  const { against } = evaluationOptionsOf(submission);
  if (isVersionId(against) && rival === undefined) {
    throw new InputError(`No version has the id ${against}.`, {
      fix: "paddock status --all lists the ids.",
      field: "evaluation.against",
    });
  }
}
