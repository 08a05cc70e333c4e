import { sortBy } from "es-toolkit";
import { MINUTE_MS } from "#base/units.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { deployedAmong, tasksOf } from "../record/queries.ts";
import { type SubmissionRecord, isDeployed } from "../record/record.ts";
import type { RepoState } from "./planner.ts";

export function awaitsScore(
  record: SubmissionRecord,
  settings: Settings,
): boolean {
  return (
    settings.score.judge !== undefined &&
    isDeployed(record) &&
    record.score === undefined &&
    (record.score_failure?.tries ?? 0) < settings.pipeline.tries
  );
}

/** The versions to score, oldest first. Skips a service with unfinished work: scoring would skew a stress check. */
export function unscored(
  { records, settings }: Pick<RepoState, "records" | "settings">,
  now: number,
): SubmissionRecord[] {
  const retryDelayMs = settings.pipeline.retry_minutes * MINUTE_MS;
  const isInRetryDelay = ({ score_failure }: SubmissionRecord): boolean =>
    retryDelayMs > 0 &&
    now - Date.parse(score_failure?.at ?? "") < retryDelayMs;
  const busy = new Set(
    tasksOf(records)
      // A task that waits for GPUs sends no requests, and may need the GPUs of a version that goes idle once it is scored.
      .filter(({ attempt }) => attempt.todo[0] !== "render")
      .map(({ attempt }) => attempt.service?.name),
  );
  const ready = deployedAmong(records).filter(
    (record) =>
      awaitsScore(record, settings) &&
      !isInRetryDelay(record) &&
      !busy.has(record.main.service.name),
  );
  return sortBy(ready, ["deployed_at"]);
}
