import { inBackground } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import { matrixJobsOf } from "#pipeline/planner/claims.ts";
import type { Plan } from "#pipeline/planner/planner.ts";
import { problemsOf } from "#pipeline/planner/problems.ts";
import { endRun } from "./finish.ts";
import {
  type SyncOptions,
  deploy,
  reconcile,
  startRun,
  upload,
} from "./jobs.ts";
import { prune } from "./prune.ts";
import { publish } from "./publish.ts";
import type { SyncRun } from "./run.ts";
import { scoreAll } from "./score.ts";

export interface Synced {
  plan: Plan;
  ids: string[];
  troubles: string[];
}

async function syncRounds(run: SyncRun, wishes: SyncOptions): Promise<Synced> {
  for (let { request } = wishes; ; request = undefined) {
    const started = await startRun(run, { ...wishes, request });
    const findings = await reconcile(run, wishes);
    for (const leg of matrixJobsOf(started, run.id)) {
      await upload(run, leg.ids);
      await Promise.all([
        deploy(run, leg.ids),
        leg.publish &&
          publish({ ...run, progress: inBackground(run.progress) }, leg.ids),
      ]);
    }
    const { plan, ids, leavesWork } = await endRun(run);
    if (!leavesWork) {
      const scored = await scoreAll(run);
      const latest = { ...plan, records: (await run.state.read()).records };
      return {
        plan: latest,
        ids: [...new Set([...ids, ...scored.ids])],
        troubles: [
          ...findings,
          ...scored.failures,
          ...problemsOf(latest, Date.now()),
        ],
      };
    }
  }
}

/** A workflow's jobs in one process. `reopen` gives the same run with a signal that has not fired. */
export async function syncOnce(
  run: SyncRun,
  wishes: SyncOptions,
  reopen: () => Promise<SyncRun>,
): Promise<Synced> {
  try {
    return await syncRounds(run, wishes);
  } catch (error) {
    const ending = await reopen();
    await tolerate(
      ending,
      async () => (await endRun(ending)).leavesService && prune(ending),
    ).catch(() => undefined);
    throw error;
  }
}
