import { union } from "es-toolkit";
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

export interface SyncResult {
  plan: Plan;
  ids: string[];
  /** The problems found, named as in the output of `paddock sync --json`. */
  troubles: string[];
}

/** Runs all the workflow's jobs in one process. */
export async function syncOnce(
  run: SyncRun,
  options: SyncOptions,
): Promise<SyncResult> {
  for (let { request } = options; ; request = undefined) {
    const started = await startRun(run, { ...options, request });
    const findings = await reconcile(run, options);
    for (const job of matrixJobsOf(started, run.id)) {
      await upload(run, job.ids);
      await Promise.all([
        deploy(run, job.ids),
        job.publish &&
          publish({ ...run, progress: inBackground(run.progress) }, job.ids),
      ]);
    }
    const { plan, ids, hasWorkLeft } = await endRun(run);
    if (!hasWorkLeft) {
      const scored = await scoreAll(run);
      const latest = { ...plan, records: (await run.state.read()).records };
      return {
        plan: latest,
        ids: union(ids, scored.ids),
        troubles: [
          ...findings,
          ...scored.failures,
          ...problemsOf(latest, Date.now()),
        ],
      };
    }
  }
}

/** Fails the steps that an error or an interruption has left claimed, and deletes their services. */
export async function cleanUp(run: SyncRun): Promise<void> {
  await tolerate(
    run,
    async () => (await endRun(run)).hasServicesToDelete && prune(run),
  );
}
