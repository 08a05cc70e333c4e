import { digestOf } from "#base/digest.ts";
import {
  referenceOf,
  sourceOf,
  sourcesIn,
} from "#model/weights/checkpoint/model-reference.ts";
import { idStem, parseId, submissionId } from "#spec/submission/id.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";
import type { SubmissionRecord } from "../record/record.ts";

export interface LocalSubmission extends Fingerprinted<ModelSubmission> {
  file: string;
  /** Asks for a new version, at the commit that the revision points to now. */
  resubmit: boolean;
}

export function isSameModel(a: ModelSubmission, b: ModelSubmission): boolean {
  return digestOf(referenceOf(a)) === digestOf(referenceOf(b));
}

/** The versions with the same id stem as the submission, highest first. */
function versionsOf(
  records: readonly SubmissionRecord[],
  local: LocalSubmission,
): SubmissionRecord[] {
  const stem = idStem(local.submission.model_repo);
  return records
    .filter((record) => parseId(record.id).stem === stem)
    .toSorted((a, b) => parseId(b.id).version - parseId(a.id).version);
}

/**
 * The model commit that a file is pinned to: that of its existing version, or of its previous
 * version if the model is unchanged. Undefined if the revision must be resolved now.
 */
export function pinnedCommit(
  records: readonly SubmissionRecord[],
  local: LocalSubmission,
): string | undefined {
  const canChange = sourcesIn(local.submission).some(
    ({ text }) => !sourceOf(text).hasRevisions,
  );
  if (local.resubmit || canChange) {
    return undefined;
  }
  const versions = versionsOf(records, local);
  const existing = versions.find(
    (record) => record.fingerprint === local.fingerprint,
  );
  const predecessor = versions.find((record) => record.file === local.file);
  const keepsModel =
    predecessor && isSameModel(predecessor.main.submission, local.submission);
  return (existing ?? (keepsModel ? predecessor : undefined))?.model?.commit;
}

/** The file's existing version, or the next free id. A model folder whose content has changed gets a new version. */
export function chooseVersion(
  records: readonly SubmissionRecord[],
  local: LocalSubmission,
  commit: string,
): { id: string; existing?: SubmissionRecord } {
  const versions = versionsOf(records, local);
  const existing = versions.find(
    (record) =>
      record.fingerprint === local.fingerprint &&
      record.model?.commit === commit,
  );
  if (existing !== undefined && !local.resubmit) {
    return { id: existing.id, existing };
  }
  const highest =
    versions[0] === undefined ? 0 : parseId(versions[0].id).version;
  return { id: submissionId(idStem(local.submission.model_repo), highest + 1) };
}
