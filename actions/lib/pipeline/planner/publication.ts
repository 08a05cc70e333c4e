import { isGathered } from "#model/weights/adapter/open-model.ts";
import { publishedRepo } from "#model/weights/transfer/published.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { hasPassed } from "../record/attempt.ts";
import type { Placement } from "../record/placement.ts";
import {
  type SubmissionRecord,
  isTemporary,
  latestAttempt,
} from "../record/record.ts";
import type { RepoState } from "./planner.ts";

/** The Hub repo for a version's weights. Undefined for a preview or a reference, if publishing is off, or if the Hub repo alone is not their origin. */
function repoToPublish(
  record: SubmissionRecord,
  { hub }: Settings,
): string | undefined {
  const { weights, submission } = latestAttempt(record);
  const model = { ...submission, revision: record.model?.commit };
  return weights && hub.publish && !isTemporary(record) && !isGathered(model)
    ? publishedRepo(hub.organization, { ...submission, ...weights })
    : undefined;
}

/** The versions whose weights are stored and should be published on the Hub. */
export function publishableAmong(
  records: readonly SubmissionRecord[],
  settings: Settings,
): { id: string; repo: string; placement: Placement; model_repo: string }[] {
  return records.flatMap((record) => {
    const attempt = latestAttempt(record);
    const { weights, service } = attempt;
    const { model_repo } = attempt.submission;
    const repo = repoToPublish(record, settings);
    const isStored = record.wish !== "gone" && hasPassed(attempt, "upload");
    return isStored && repo && weights && service
      ? { id: record.id, repo, placement: { weights, service }, model_repo }
      : [];
  });
}

/** False if any record shows these weights as already published, which saves a job. */
export function needsPublishing(
  record: SubmissionRecord,
  { records, settings }: Pick<RepoState, "records" | "settings">,
): boolean {
  const repo = repoToPublish(record, settings);
  const name = latestAttempt(record).weights?.name;
  return (
    repo !== undefined &&
    !records.some(
      (other) =>
        other.main.weights?.name === name &&
        other.publication?.repo === repo &&
        !other.publication.failure,
    )
  );
}
