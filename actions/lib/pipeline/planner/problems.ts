import { compact } from "es-toolkit";
import { problemLines } from "#base/documents/problem.ts";
import { listOf } from "#base/format.ts";
import { MINUTE_MS } from "#base/units.ts";
import { stageOf } from "../record/attempt.ts";
import { describeDamage } from "../record/damaged.ts";
import { deployedAmong, openWork } from "../record/queries.ts";
import { failedAttempt } from "../record/record.ts";
import { nextStep } from "../record/steps.ts";
import { blendsOf } from "./blends.ts";
import { formerDefaultsNotice } from "./former-defaults.ts";
import { willBeRetried } from "./lifecycle.ts";
import type { Plan } from "./planner.ts";
import { awaitsScore } from "./scoring.ts";

export function confirmationNotice({
  unconfirmed,
}: Pick<Plan, "unconfirmed">): string {
  return `Submission changes are on hold, because they would tear down ${unconfirmed.length} services, over half of those that are live. To apply them, dispatch a run with confirm.`;
}

/** Problems for the operator that are visible in git. Leaves out failures caused by a submission, which its author fixes. */
export function problemsOf(planned: Plan, now: number): string[] {
  const { records, files, settings, damaged = [] } = planned;
  const unreadable = files.flatMap(({ path, errors }) =>
    problemLines(path, { errors: errors.slice(0, 1), warnings: [] }),
  );
  const outOfTries = records.flatMap((record) => {
    const attempt = failedAttempt(record);
    const isFinal =
      attempt?.failure?.fault === "platform" &&
      !willBeRetried(attempt, settings);
    return isFinal
      ? [
          `${record.id} has failed in every try. ${attempt.failure?.message} Fix the cause, then dispatch a retry.`,
        ]
      : [];
  });
  const unrestored = records.flatMap(({ id, restore }) => {
    if (restore?.failure === undefined) {
      return [];
    }
    const next = willBeRetried(restore, settings)
      ? "A later run tries again."
      : "To try again, dispatch a retry.";
    return `${id} still serves, but a new pod cannot start: its weights are missing from ${restore.service?.weights_url}, and storing them again failed. ${restore.failure.message} ${restore.failure.fix} ${next}`;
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
        `${id} needs the GPUs of ${blockedBy.join(", ")}, which must keep serving until it is replaced. Free some GPUs, or set replace: true on the cluster.`,
    );
  const halted = records.flatMap(({ id, upgrade }) =>
    upgrade === "halted" ? id : [],
  );
  const retiring = planned.unconfirmedRetirements.length;
  return [
    ...(planned.unconfirmed.length > 0 ? [confirmationNotice(planned)] : []),
    ...(retiring > 0
      ? [
          `${retiring} services, over half of those that are live, are past the maximum age or below the minimum score. Dispatch a run with confirm to retire them.`,
        ]
      : []),
    ...damaged.map(describeDamage),
    ...unrestored,
    ...blocked,
    ...(halted.length > 0
      ? [
          `A redeploy stopped at its first failure, so these are still outdated: ${listOf(halted)}. paddock status shows the cause. Fix it and dispatch the redeploy again, or restore the settings.`,
        ]
      : []),
    ...outOfTries,
    ...deployedAmong(records)
      .filter(
        (record) =>
          settings.score.judge &&
          !record.score &&
          !awaitsScore(record, settings),
      )
      .map(
        ({ id, score_failure }) =>
          `${id} could not be scored in any try. ${score_failure?.message} After fixing the cause, dispatch a redeploy, or run paddock score.`,
      ),
    ...blendsOf(planned)
      .filter(({ missing }) => missing.length > 0)
      .map(
        ({ file, missing }) =>
          `The blend ${file} gets no traffic, because ${missing.join(", ")} must be deployed. Deploy the missing members, or remove the blend.`,
      ),
    ...stalled,
    ...unreadable,
    ...compact([formerDefaultsNotice(files, records)]),
  ];
}
