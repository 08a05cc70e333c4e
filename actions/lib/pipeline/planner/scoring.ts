import { MINUTE_MS } from "#base/units.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { deployedAmong, openWork } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import type { RepoState } from "./planner.ts";

export function awaitsScore(
  { status, score, score_failure }: SubmissionRecord,
  settings: Settings,
): boolean {
  return (
    settings.score.judge !== undefined &&
    status === "deployed" &&
    score === undefined &&
    (score_failure?.tries ?? 0) < settings.pipeline.tries
  );
}

/** Oldest first. Scoring would spoil the figures of a version that is being stressed on the same service. */
export function unscored(
  { records, settings }: Pick<RepoState, "records" | "settings">,
  now: number,
): SubmissionRecord[] {
  const pauseMs = settings.pipeline.retry_minutes * MINUTE_MS;
  const isResting = ({ score_failure }: SubmissionRecord): boolean =>
    pauseMs > 0 && now - Date.parse(score_failure?.at ?? "") < pauseMs;
  const busy = new Set(
    openWork(records).map(({ attempt }) => attempt.service?.name),
  );
  return deployedAmong(records)
    .filter(
      (record) =>
        awaitsScore(record, settings) &&
        !isResting(record) &&
        !busy.has(record.serving.service.name),
    )
    .toSorted((a, b) => (a.deployed_at < b.deployed_at ? -1 : 1));
}
