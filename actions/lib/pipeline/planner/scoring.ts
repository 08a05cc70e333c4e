import { sortBy } from "es-toolkit";
import { MINUTE_MS } from "#base/units.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { stageOf } from "../record/attempt.ts";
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
    openWork(records)
      // One that waits for GPUs may be waiting for this very score.
      .filter(({ attempt }) => stageOf(attempt) !== "render")
      .map(({ attempt }) => attempt.service?.name),
  );
  const ready = deployedAmong(records).filter(
    (record) =>
      awaitsScore(record, settings) &&
      !isInRetryDelay(record) &&
      !busy.has(record.serving.service.name),
  );
  return sortBy(ready, ["deployed_at"]);
}
