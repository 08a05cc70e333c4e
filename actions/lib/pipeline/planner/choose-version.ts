// Which version a submission is, and what a new version keeps of earlier ones. The planner and paddock run both ask here.

import { pick, sortBy } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import { referenceOf } from "#model/weights/checkpoint/model-reference.ts";
import {
  idStem,
  isVersionId,
  parseId,
  submissionId,
} from "#spec/submission/id.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Attempt } from "../record/attempt.ts";
import type { SubmissionRecord } from "../record/record.ts";
import { versionsAmong } from "./previews.ts";

/** A file means the highest version that has its fingerprint. */
export function highestByFingerprint(
  records: readonly SubmissionRecord[],
): Map<string, SubmissionRecord> {
  const highest = new Map<string, SubmissionRecord>();
  for (const record of versionsAmong(records)) {
    const other = highest.get(record.fingerprint);
    if (!other || parseId(record.id).version > parseId(other.id).version) {
      highest.set(record.fingerprint, record);
    }
  }
  return highest;
}

/** Each call gives an id that follows those taken, and those that it has given. */
export function idGiver(
  taken: readonly string[],
): (submission: ModelSubmission) => string {
  const highest = new Map<string, number>();
  for (const { stem, version } of taken.filter(isVersionId).map(parseId)) {
    highest.set(stem, Math.max(version, highest.get(stem) ?? 0));
  }
  return ({ model_repo }) => {
    const stem = idStem(model_repo);
    const version = (highest.get(stem) ?? 0) + 1;
    highest.set(stem, version);
    return submissionId(stem, version);
  };
}

/** What a version keeps of the latest earlier one that allows it: the commit if the model is unchanged, and the recipe if the quantization is too. */
export function inheritanceOf(
  earlier: readonly SubmissionRecord[],
  submission: ModelSubmission,
): { model?: SubmissionRecord["model"]; weights?: Attempt["weights"] } {
  const sharing = (
    aspect: (one: ModelSubmission) => unknown,
  ): SubmissionRecord | undefined =>
    sortBy(earlier, ["created_at"]).findLast(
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
