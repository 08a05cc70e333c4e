import { sourceOf } from "#model/weights/checkpoint/model-reference.ts";
import { idStem, parseId, submissionId } from "#spec/submission/id.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";
import { type SubmissionRecord, mainAttempt } from "../record/record.ts";

export interface LocalSubmission extends Fingerprinted<ModelSubmission> {
  file: string;
  /** Asks for a new version, at the revision's present commit. */
  resubmit: boolean;
}

export function isSameModel(a: ModelSubmission, b: ModelSubmission): boolean {
  return (
    a.model_repo === b.model_repo &&
    a.revision === b.revision &&
    a.subfolder === b.subfolder
  );
}

/** The versions of the wish's stem, highest first. */
function versionsOf(
  records: readonly SubmissionRecord[],
  wish: LocalSubmission,
): SubmissionRecord[] {
  const stem = idStem(wish.submission.model_repo);
  return records
    .filter((record) => parseId(record.id).stem === stem)
    .toSorted((a, b) => parseId(b.id).version - parseId(a.id).version);
}

/**
 * The commit that a file is tied to: its own version's, or that of the predecessor whose
 * model it leaves alone. Undefined where the revision is to be resolved now.
 */
export function pinnedCommit(
  records: readonly SubmissionRecord[],
  wish: LocalSubmission,
): string | undefined {
  if (wish.resubmit || !sourceOf(wish.submission.model_repo).hasRevisions) {
    return undefined;
  }
  const versions = versionsOf(records, wish);
  const own = versions.find(
    (record) => record.fingerprint === wish.fingerprint,
  );
  const predecessor = versions.find((record) => record.file === wish.file);
  const keepsModel =
    predecessor &&
    isSameModel(mainAttempt(predecessor).submission, wish.submission);
  return (own ?? (keepsModel ? predecessor : undefined))?.model?.commit;
}

/** The version that a file means, or the next free one. A folder that has changed gets a new one. */
export function chooseVersion(
  records: readonly SubmissionRecord[],
  wish: LocalSubmission,
  commit: string,
): { id: string; existing?: SubmissionRecord } {
  const versions = versionsOf(records, wish);
  const existing = versions.find(
    (record) =>
      record.fingerprint === wish.fingerprint &&
      record.model?.commit === commit,
  );
  if (existing !== undefined && !wish.resubmit) {
    return { id: existing.id, existing };
  }
  const highest =
    versions[0] === undefined ? 0 : parseId(versions[0].id).version;
  return { id: submissionId(idStem(wish.submission.model_repo), highest + 1) };
}
