import { publishedRepo } from "#model/weights/transfer/published.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { hasPassed } from "../record/attempt.ts";
import type { Placement } from "../record/placement.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  mainAttempt,
} from "../record/record.ts";

/** The Hub repo that a version's weights go to, where the operator publishes them. */
function repoToPublish(
  record: SubmissionRecord,
  { hub }: Settings,
): string | undefined {
  const { weights, submission } = latestAttempt(record);
  return weights && hub.publish && !record.preview
    ? publishedRepo(hub.organization, { ...submission, ...weights })
    : undefined;
}

/** The versions whose weights are stored, and are to go to the Hub. */
export function publishableAmong(
  records: readonly SubmissionRecord[],
  settings: Settings,
): { id: string; repo: string; placement: Placement; model_repo: string }[] {
  return records.flatMap((record) => {
    const attempt = latestAttempt(record);
    const {
      weights,
      service,
      submission: { model_repo },
    } = attempt;
    const repo = repoToPublish(record, settings);
    const isStored =
      record.status !== "torndown" && hasPassed(attempt, "upload");
    return isStored && repo && weights && service
      ? { id: record.id, repo, placement: { weights, service }, model_repo }
      : [];
  });
}

/** False where a record says that they are there, which spares a job. */
export function needsPublishing(
  record: SubmissionRecord,
  {
    records,
    settings,
  }: { records: readonly SubmissionRecord[]; settings: Settings },
): boolean {
  const repo = repoToPublish(record, settings);
  const name = latestAttempt(record).weights?.name;
  return (
    repo !== undefined &&
    !records.some(
      (other) =>
        mainAttempt(other).weights?.name === name &&
        other.publication?.repo === repo &&
        !other.publication.failure,
    )
  );
}
