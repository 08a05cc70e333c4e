// A run's last job, which runs however the others ended.

import { writeAlert } from "#adapters/github/comments.ts";
import { explain } from "#base/errors.ts";
import { tolerate } from "#base/tolerate.ts";
import { HOUR_MS } from "#base/units.ts";
import { freeWork } from "#pipeline/planner/claims.ts";
import type { Plan } from "#pipeline/planner/planner.ts";
import { problemsOf } from "#pipeline/planner/problems.ts";
import { alertReport } from "#pipeline/report/plan-report.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { announce, tracePulls } from "./announce.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const NO_FINDINGS =
  "The job that repairs the clusters did not finish. Check its log, and that its runners are online.";
const NO_RANKING =
  "The leaderboard job failed, so nothing is ranked or retired. Its log names the battle file or the store at fault.";

export interface Ending {
  plan: Plan;
  /** The records that this run changed last. */
  ids: string[];
  /** Another run could take some step now. */
  leavesWork: boolean;
  /** It has let go of a service that is still there. */
  leavesService: boolean;
}

export interface Finish {
  /** The file of the workflow that goes on with what is left. */
  workflow: string;
  /** It keeps the operator's issue, and reports what other runs may not have. */
  alerts: boolean;
  /** What `reconcile` gave, if it ended. */
  findings: readonly string[] | undefined;
  hasRankingFailed: boolean;
}

/** Fails what this run left unfinished, so that nothing stays pending or holds a GPU for it. */
export async function endRun(run: SyncRun): Promise<Ending> {
  const ended = await update(run, () => ({ finishedRuns: new Set([run.id]) }));
  const { records, unconfirmed } = ended;
  const own = records.filter(({ updated }) => updated?.run === run.id);
  return {
    plan: ended,
    ids: own.map(({ id }) => id),
    leavesWork: unconfirmed.length === 0 && freeWork(records).length > 0,
    leavesService: own.some(({ leaving }) => leaving.length > 0),
  };
}

/** Gives the ids that the run changed. Here a failure to tell GitHub is an error, as no job follows. */
export async function finishRun(
  run: SyncRun,
  { workflow, alerts, findings = [NO_FINDINGS], hasRankingFailed }: Finish,
): Promise<string[]> {
  const { github } = run;
  const alert = async (troubles: readonly string[]): Promise<void> => {
    if (github && alerts) {
      // The settings may be what is broken.
      const { pipeline } =
        (await run.state.read().catch(() => undefined))?.settings ??
        settingsSchema.parse({});
      await tolerate(run, () =>
        writeAlert(github, pipeline.bot_login, alertReport(troubles)),
      );
    }
  };
  const { plan, ids, leavesWork, leavesService } = await endRun(run).catch(
    async (error: unknown) => {
      const { message, fix } = explain(error);
      await alert([
        `No run can do anything. ${message} ${fix} The scheduled run's log has more.`,
      ]);
      throw error;
    },
  );
  const now = Date.now();
  if (github && (leavesWork || leavesService)) {
    await tolerate(run, async () =>
      github.dispatch(workflow, (await run.state.read()).defaultBranch),
    );
  }
  await alert([
    ...findings,
    ...(hasRankingFailed ? [NO_RANKING] : []),
    ...problemsOf(plan, now),
  ]);
  const recent = plan.records.filter(
    ({ updated }) => alerts && now - Date.parse(updated?.at ?? "") < HOUR_MS,
  );
  await announce(run, [
    ...ids,
    ...(await tracePulls(run, "last")),
    ...recent.map(({ id }) => id),
  ]);
  return ids;
}
