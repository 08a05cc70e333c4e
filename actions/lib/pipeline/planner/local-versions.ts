import { compact, pick } from "es-toolkit";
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
import type { Attempt } from "../record/attempt.ts";
import type { SubmissionRecord } from "../record/record.ts";

export interface LocalSubmission extends Fingerprinted<ModelSubmission> {
  file: string;
  /** Asks for a new version, at the commit that the revision points to now. */
  resubmit: boolean;
}

export interface Inheritance {
  model?: SubmissionRecord["model"];
  weights?: Attempt["weights"];
}

/** What a version keeps of earlier ones, the latest first: the commit if the model is unchanged, and the recipe if the quantization is too. */
export function inheritanceOf(
  earlier: readonly SubmissionRecord[],
  submission: ModelSubmission,
): Inheritance {
  const sharing = (
    aspect: (one: ModelSubmission) => unknown,
  ): SubmissionRecord | undefined =>
    earlier.find(
      ({ model, main }) =>
        model &&
        digestOf(aspect(main.submission)) === digestOf(aspect(submission)),
    );
  return {
    model: sharing(referenceOf)?.model,
    weights: sharing((one) => [
      referenceOf(one),
      pick(one, ["adapter", "quantization"]),
    ])?.main.weights,
  };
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

/** What a file keeps of its existing version, or else of its previous one. A folder's or a bucket's content is read anew. */
export function localInheritance(
  records: readonly SubmissionRecord[],
  local: LocalSubmission,
): Inheritance {
  const canChange = sourcesIn(local.submission).some(
    ({ text }) => !sourceOf(text).hasRevisions,
  );
  const versions = local.resubmit ? [] : versionsOf(records, local);
  const earlier = compact([
    versions.find((record) => record.fingerprint === local.fingerprint),
    versions.find((record) => record.file === local.file),
  ]);
  const { model, weights } = inheritanceOf(earlier, local.submission);
  return { model: canChange ? undefined : model, weights };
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
