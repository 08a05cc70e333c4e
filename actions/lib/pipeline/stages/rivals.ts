// Chooses the versions that an evaluation compares with.

import { isEqual, pick, sortBy } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import {
  changesAnswers,
  promptingOf,
  setupOf,
} from "#serving/evaluation/setup.ts";
import type { Subject } from "#serving/evaluation/stored.ts";
import {
  evaluationLimitsOf,
  evaluationOptionsOf,
} from "#spec/settings/evaluation-schema.ts";
import { isVersionId } from "#spec/submission/id.ts";
import type { RepoState } from "../planner/planner.ts";
import type { Attempt } from "../record/attempt.ts";
import {
  lastStart,
  latestServing,
  submittedFileOf,
} from "../record/queries.ts";
import {
  type RunningAttempt,
  type SubmissionRecord,
  isDeployed,
  latestAttempt,
  openAttempt,
} from "../record/record.ts";
import { findDeployed } from "./open-replier.ts";

export interface Rival extends Subject {
  id: string;
  /** Set while it serves, and so can be asked for what the store lacks. */
  running?: RunningAttempt;
}

export interface Rivals {
  /** The version whose id `against` names. */
  named?: Rival;
  /** The file's earlier version, or for an edit of `serving` alone the version on its running service. */
  predecessor?: Rival;
  /** A version that the same pull request started. Its replies stand in for a missing predecessor's, so that a judge can rank a sweep. */
  sibling?: Rival;
}

/** Undefined until the version's weights are known. */
export function asRival(
  record: SubmissionRecord | undefined,
): Rival | undefined {
  const { weights, service, engine, evaluation } = record?.main ?? {};
  if (!record || !weights || !service) {
    return undefined;
  }
  const { id, fingerprint, main } = record;
  return {
    id,
    fingerprint,
    weights: weights.name,
    // A redeploy may have given it another image since it was measured.
    setups: [
      setupOf(service, engine, main.adapter),
      ...(evaluation?.measured ? [evaluation.measured.setup] : []),
    ],
    prompting: promptingOf(main),
    running: isDeployed(record) ? findDeployed([record], id) : undefined,
  };
}

function predecessorOf(
  record: SubmissionRecord,
  { submission }: Attempt,
  records: readonly SubmissionRecord[],
): Rival | undefined {
  const file = submittedFileOf(record);
  const isItself = (other: SubmissionRecord): boolean =>
    other.fingerprint === record.fingerprint &&
    other.model?.commit === record.model?.commit;
  const passed = records.filter(
    (other) => other.file === file && other.passed_at !== undefined,
  );
  const running = asRival(
    passed.find(
      (other) =>
        isItself(other) &&
        other.deployed_at &&
        changesAnswers(other.main.submission, submission),
    ),
  );
  const earlier = passed.filter(
    (other) =>
      !isItself(other) &&
      (!record.passed_at || other.created_at < record.created_at),
  );
  return running
    ? { ...running, id: "running" }
    : asRival(latestServing(earlier, record.predecessor));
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
  const attempt = openAttempt(record) ?? latestAttempt(record);
  const { against } = evaluationOptionsOf(attempt.submission);
  return {
    named: asRival(records.find(({ id }) => id === against)),
    predecessor: predecessorOf(record, attempt, records),
    sibling: asRival(siblingOf(record, records)),
  };
}

/** Throws if `against` is an id that no version has. */
export function assertRival(
  { submission }: Pick<Attempt, "submission">,
  { named }: Rivals,
): void {
  const { against } = evaluationOptionsOf(submission);
  if (isVersionId(against) && named === undefined) {
    throw new InputError(`No version has the id ${against}.`, {
      fix: "paddock status --all lists the ids.",
      field: "evaluation.against",
    });
  }
}

/** Tells a reviewer of a change of sets that leaves limits with nothing to compare with. A version that serves is asked again instead. */
export function skippedLimitsWarning(
  record: SubmissionRecord,
  { records, settings }: RepoState,
): string | undefined {
  const { submission, todo } = latestAttempt(record);
  const { named, predecessor } = rivalsOf(record, records);
  const setsOf = (attempt: Pick<Attempt, "submission">): object =>
    pick(
      {
        texts: "",
        conversations: "",
        cases: "",
        ...evaluationOptionsOf(attempt.submission),
      },
      ["texts", "conversations", "cases", "samples"],
    );
  const other = records.find(
    ({ id, main }) =>
      [named, predecessor].some(
        (rival) => rival?.id === id && !rival.running,
      ) &&
      !(
        main.evaluation?.measured &&
        isEqual(setsOf(main), setsOf({ submission }))
      ),
  );
  const isGated =
    submission.evaluation?.cases ??
    Object.values(evaluationLimitsOf(submission, settings.policy)).some(
      (limit) => typeof limit === "number",
    );
  return todo.includes("evaluate") && other && isGated
    ? `${other.id} is not running, and has not been evaluated on the same sets, so limits that compare with it may be skipped.`
    : undefined;
}
