// A run's last job, which runs even if the other jobs failed or were cancelled.

import { writeAlert } from "#adapters/github/comments.ts";
import { explain } from "#base/errors.ts";
import { tolerate } from "#base/tolerate.ts";

import { freeWork } from "#pipeline/planner/claims.ts";
import type { Plan } from "#pipeline/planner/planner.ts";
import { problemsOf } from "#pipeline/planner/problems.ts";
import { tasksOf } from "#pipeline/record/queries.ts";
import { isShrinking } from "#pipeline/record/service-record.ts";
import { alertReport } from "#pipeline/report/plan-report.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { announce } from "./announce.ts";
import { linkPullRequests } from "./link-pulls.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const RECONCILE_UNFINISHED =
  "The job that repairs the clusters did not finish. Check its log, and that its runners are online.";
const RANKING_FAILED =
  "The leaderboard job failed, so nothing is ranked or retired. Its log names the battle file or the store at fault.";

export interface RunOutcome {
  plan: Plan;
  /** The records whose latest change was made by this run. */
  ids: string[];
  /** True if a step is unclaimed and ready for another run. */
  hasWorkLeft: boolean;
  /** True if this run tore down a service that is not yet deleted from its cluster. */
  hasServicesToDelete: boolean;
}

export interface FinishOptions {
  /** The workflow file to dispatch if work is left. */
  workflow: string;
  /** Whether to update the alert issue, and post the changes that other runs left unreported. */
  alerts: boolean;
  /** The problems that `reconcile` found. Undefined if it did not finish. */
  findings: readonly string[] | undefined;
  hasRankingFailed: boolean;
}

/** Marks this run's unfinished steps as failed, so that none stays pending or keeps its GPUs. */
export async function endRun(run: SyncRun): Promise<RunOutcome> {
  const ended = await update(run, () => ({ finishedRuns: new Set([run.id]) }));
  const { records, unconfirmed } = ended;
  const changed = records.filter(({ updated }) => updated?.run === run.id);
  return {
    plan: ended,
    ids: changed.map(({ id }) => id),
    hasWorkLeft: unconfirmed.length === 0 && freeWork(records).length > 0,
    hasServicesToDelete: [...ended.services.values()].some(
      (service) => service.changed_by === run.id && isShrinking(service),
    ),
  };
}

export async function dispatchNextRun(
  run: SyncRun,
  workflow: string,
): Promise<void> {
  await tolerate(run, async () =>
    run.github?.dispatch(workflow, (await run.state.known()).defaultBranch),
  );
}

/** Returns the ids that the run changed. Failing to post to GitHub is an error here, and a scheduled run catches up. */
export async function finishRun(
  run: SyncRun,
  {
    workflow,
    alerts,
    findings = [RECONCILE_UNFINISHED],
    hasRankingFailed,
  }: FinishOptions,
): Promise<string[]> {
  const { github } = run;
  const alert = async (problems: readonly string[]): Promise<void> => {
    if (github && alerts) {
      // Fall back to the defaults, since paddock.yaml itself may be broken.
      const { pipeline } =
        (await run.state.read().catch(() => undefined))?.settings ??
        settingsSchema.parse({});
      await tolerate(run, () =>
        writeAlert(github, pipeline.bot_login, alertReport(problems)),
      );
    }
  };
  const { plan, ids, hasWorkLeft, hasServicesToDelete } = await endRun(
    run,
  ).catch(async (error: unknown) => {
    const { message, fix } = explain(error);
    await alert([
      `Every sync run is blocked. ${message} ${fix} See the scheduled run's log for details.`,
    ]);
    throw error;
  });

  if (hasWorkLeft || hasServicesToDelete) {
    await dispatchNextRun(run, workflow);
  }
  await alert([
    ...findings,
    ...(hasRankingFailed ? [RANKING_FAILED] : []),
    ...problemsOf(plan, Date.now()),
  ]);
  await linkPullRequests(run, "final");
  // A version that another run is working on is left to that run.
  const busy = new Set(
    tasksOf(plan.records).flatMap(({ record, attempt }) =>
      attempt.claim ? record.id : [],
    ),
  );
  await announce(
    run,
    ({ id, updated }) => updated?.run === run.id || (alerts && !busy.has(id)),
  );
  return ids;
}
