import { compact } from "es-toolkit";
import { problemLines } from "#base/documents/problem.ts";
import { listOf } from "#base/format.ts";
import { MINUTE_MS } from "#base/units.ts";
import { describeDamage } from "../record/damaged.ts";
import { deployedAmong, tasksOf } from "../record/queries.ts";
import { failedAttempt, isDeployed } from "../record/record.ts";
import { nextStep } from "../record/steps.ts";
import { blendsOf, missingMembers } from "./blends.ts";
import { formerDefaultsNotice } from "./former-defaults.ts";
import { willBeRetried } from "./follow-file.ts";
import { routesOf } from "./routes.ts";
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
  const routes = routesOf(records);
  const failures = records.flatMap((record) => {
    const { id, main, created_at } = record;
    const attempt = failedAttempt(record);
    if (attempt?.failure === undefined) {
      return [];
    }
    const { fault, message, fix } = attempt.failure;
    const isRetried = willBeRetried(attempt, settings);
    const next = isRetried
      ? "A later run tries again."
      : "To try again, dispatch a retry.";
    if (attempt === main && isDeployed(record)) {
      return `${id} still serves, but a new pod cannot start: its weights are missing from ${main.service?.weights_url}, and storing them again failed. ${message} ${fix} ${next}`;
    }
    const serving = records.find(
      (other) => other.id === routes.get(record.file)?.[0]?.id,
    );
    if (serving && created_at < serving.created_at) {
      return `${id} cannot come back, so ${serving.id} still answers for all of ${record.file}. ${message} ${fix} ${next}`;
    }
    return fault === "platform" && !isRetried
      ? `${id} has failed in every try. ${message} Fix the cause, then dispatch a retry.`
      : [];
  });
  const raised = [...planned.services.values()].flatMap(
    ({ spec, raised_to }) =>
      raised_to
        ? `Someone has given ${spec.name} ${raised_to} replicas, where its files ask for ${spec.replicas}. Paddock leaves them running, and counts their GPUs. Set serving.replicas to match, or scale it back.`
        : [],
  );
  const oldest = now - (settings.pipeline.claim_minutes * MINUTE_MS) / 2;
  const stalled = tasksOf(records)
    .filter(
      ({ record, attempt }) =>
        attempt.claim &&
        nextStep(record) &&
        Date.parse(record.updated?.at ?? "") < oldest,
    )
    .map(
      ({ record, attempt }) =>
        `${record.id} has been at its ${attempt.todo[0]} stage since ${record.updated?.at}. Check run ${attempt.claim?.run} and its runners.`,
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
    ...failures,
    ...raised,
    ...blocked,
    ...(halted.length > 0
      ? [
          `A redeploy stopped at its first failure, so these are still outdated: ${listOf(halted)}. paddock status shows the cause. Fix it and dispatch the redeploy again, or restore the settings.`,
        ]
      : []),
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
        (blend) =>
          `The blend ${blend.file} gets no traffic, because ${missingMembers(blend).join(", ")} must be deployed. Deploy the missing members, or remove the blend.`,
      ),
    ...stalled,
    ...unreadable,
    ...compact([formerDefaultsNotice(files, records)]),
  ];
}
