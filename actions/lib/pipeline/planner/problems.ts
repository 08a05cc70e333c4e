import { problemLines } from "#base/documents/problem.ts";
import { MINUTE_MS } from "#base/units.ts";
import { stageOf } from "../record/attempt.ts";
import { deployedAmong, openWork } from "../record/queries.ts";
import { failedAttempt } from "../record/record.ts";
import { nextStep } from "../record/steps.ts";
import { blendsOf } from "./blends.ts";
import { willBeRetried } from "./lifecycle.ts";
import type { Plan } from "./planner.ts";
import { awaitsScore } from "./scoring.ts";

export function confirmationNotice({
  unconfirmed,
}: Pick<Plan, "unconfirmed">): string {
  return `This would tear down ${unconfirmed.length} services, over half of those that are live, so no file is followed until a run is dispatched with confirm.`;
}

/** What is stuck, as far as git shows. A submission's own failure is for its author. */
export function problemsOf(planned: Plan, now: number): string[] {
  const { records, files, settings } = planned;
  const unreadable = files.flatMap(({ path, errors }) =>
    problemLines(path, { errors: errors.slice(0, 1), warnings: [] }),
  );
  const givenUp = records.flatMap((record) => {
    const attempt = failedAttempt(record);
    const isFinal =
      attempt?.failure?.fault === "platform" &&
      !willBeRetried(attempt, settings);
    return isFinal
      ? [
          `${record.id} has failed in every try. ${attempt.failure?.message} Dispatch a retry once that is mended.`,
        ]
      : [];
  });
  const oldest = now - (settings.pipeline.claim_minutes * MINUTE_MS) / 2;
  const stalled = openWork(records)
    .filter(
      ({ record, attempt }) =>
        attempt.claim &&
        nextStep(record) &&
        Date.parse(record.updated?.at ?? "") < oldest,
    )
    .map(
      ({ record, attempt }) =>
        `${record.id} has been at its ${stageOf(attempt)} stage since ${record.updated?.at}. Check run ${attempt.claim?.run} and its runners.`,
    );
  const blocked = [...planned.queue]
    .filter(([, { isStuck }]) => isStuck)
    .map(
      ([id, { blockedBy }]) =>
        `${id} fits only without ${blockedBy.join(", ")}, which it is to replace. Free some GPUs, or set replace on its cluster.`,
    );
  const { length: overdue } = planned.overdue;
  return [
    ...(planned.unconfirmed.length > 0 ? [confirmationNotice(planned)] : []),
    ...(overdue > 0
      ? [
          `${overdue} services, over half of those that are live, are past the maximum age or below the minimum score. Dispatch a run with confirm to retire them.`,
        ]
      : []),
    ...blocked,
    ...givenUp,
    ...deployedAmong(records)
      .filter(
        (record) =>
          settings.score.judge &&
          !record.score &&
          !awaitsScore(record, settings),
      )
      .map(
        ({ id, score_failure }) =>
          `${id} could not be scored in any try. ${score_failure?.message} Then dispatch a redeploy, or run paddock score.`,
      ),
    ...blendsOf(planned)
      .filter(({ missing }) => missing.length > 0)
      .map(
        ({ file, missing }) =>
          `The blend ${file} gets no traffic, because ${missing.join(", ")} must be deployed. Mend its members, or remove it.`,
      ),
    ...stalled,
    ...unreadable,
  ];
}
