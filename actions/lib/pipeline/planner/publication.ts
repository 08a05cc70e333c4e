import { publishedRepo } from "../../model/weights/transfer/published.ts";
import type { Settings } from "../../spec/settings/schema.ts";
import { hasPassed, latestAttempt } from "../record/attempts.ts";
import type { SubmissionRecord } from "../record/record.ts";

/** The Hub repo that a version's weights go to, where the operator publishes them. */
export function repoToPublish(
  record: SubmissionRecord,
  { hub }: Settings,
): string | undefined {
  const { weights, submission } = latestAttempt(record);
  return weights && hub.publish && !record.preview
    ? publishedRepo(hub.organization, { ...submission, ...weights })
    : undefined;
}

/** Those whose weights are stored, and are to go to the Hub. */
export function publishableAmong(
  records: readonly SubmissionRecord[],
  settings: Settings,
): SubmissionRecord[] {
  return records.filter(
    (record) =>
      record.status !== "torndown" &&
      hasPassed(latestAttempt(record), "upload") &&
      repoToPublish(record, settings) !== undefined,
  );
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
      ({ publication, weights }) =>
        weights?.name === name &&
        publication?.repo === repo &&
        !publication.failure,
    )
  );
}
