import { deployedAmong } from "../arena/blends.ts";
import type { Settings } from "../settings/schema.ts";
import { openWork } from "./attempts.ts";
import type { Situation } from "./planner.ts";
import type { SubmissionRecord } from "./record.ts";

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
export function unscored({
  records,
  settings,
}: Pick<Situation, "records" | "settings">): SubmissionRecord[] {
  const busy = new Set(
    openWork(records).map(({ attempt }) => attempt.service?.name),
  );
  return deployedAmong(records)
    .filter(
      (record) =>
        awaitsScore(record, settings) && !busy.has(record.service?.name),
    )
    .toSorted((a, b) =>
      (a.deployed_at ?? "") < (b.deployed_at ?? "") ? -1 : 1,
    );
}
