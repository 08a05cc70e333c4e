// Chooses the versions that an evaluation compares with.

import { isEqual, pick, sortBy } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import type { Subject } from "#serving/evaluation/stored.ts";
import {
  evaluationLimitsOf,
  evaluationOptionsOf,
} from "#spec/settings/evaluation-schema.ts";
import { isVersionId } from "#spec/submission/id.ts";
import type { RepoState } from "../planner/planner.ts";
import type { Attempt } from "../record/attempt.ts";
import { lastStart, latestServing } from "../record/queries.ts";
import {
  type SubmissionRecord,
  latestAttempt,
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
  const weights = record && record.main.weights?.name;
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
        other.passed_at !== undefined &&
        !isItself(other) &&
        (!record.passed_at || other.created_at < record.created_at),
    ),
    record.predecessor,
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
      other.main.evaluation?.measured?.conversations,
  );
  const rivals = siblings.map(
    (other) => other.main.evaluation?.comparison?.against,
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

/** Tells a reviewer of a change that leaves limits with nothing to compare with. */
export function skippedLimitsWarning(
  record: SubmissionRecord,
  { records, settings }: RepoState,
): string | undefined {
  const { submission, todo } = latestAttempt(record);
  const { rival } = rivalsOf(record, records);
  const other = records.find(({ id }) => id === rival?.id);
  const limits = evaluationLimitsOf(submission, settings.policy);
  const needed =
    submission.evaluation?.against === "source"
      ? [limits.min_win_rate]
      : Object.values(limits);
  if (
    !todo.includes("evaluate") ||
    !other ||
    needed.every((limit) => limit === undefined)
  ) {
    return undefined;
  }
  const setsOf = (attempt: Pick<Attempt, "submission">): object =>
    pick(
      {
        texts: "",
        conversations: "",
        ...evaluationOptionsOf(attempt.submission),
      },
      ["texts", "conversations", "samples"],
    );
  const theirs = other.main;
  return theirs.evaluation?.measured &&
    isEqual(setsOf(theirs), setsOf({ submission }))
    ? undefined
    : `${other.id} has not been evaluated on the same sets, so limits that compare with it may be skipped.`;
}
