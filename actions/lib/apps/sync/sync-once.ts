import { uniq } from "es-toolkit";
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
import { publishAnyway } from "./publish-routing.ts";
import { publish } from "./publish.ts";
import { reconcileServices } from "./reconcile-services.ts";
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
  const scoringFailures: string[] = [];
  for (let { request } = options; ; request = undefined) {
    const started = await startRun(run, { ...options, request }).catch(
      publishAnyway(run),
    );
    const findings = await reconcile(run, options);
    for (const job of matrixJobsOf(started, run.id)) {
      await upload(run, job.ids);
      await Promise.all([
        deploy(run, job.ids),
        job.publish &&
          publish({ ...run, progress: inBackground(run.progress) }, job.ids),
      ]);
    }
    if ((await endRun(run)).hasWorkLeft) {
      continue;
    }
    const scored = await scoreAll(run);
    scoringFailures.push(...scored.failures);
    // A version that goes idle once it is scored frees GPUs for the next.
    const { plan, ids, hasWorkLeft } = await endRun(run);
    if (!hasWorkLeft) {
      const problems = [
        ...findings,
        ...scoringFailures,
        ...problemsOf(plan, Date.now()),
      ];
      return { plan, ids, troubles: uniq(problems) };
    }
  }
}

/** Fails the steps that an error or an interruption has left claimed, and deletes their services. */
export async function cleanUp(run: SyncRun): Promise<void> {
  await tolerate(
    run,
    async () =>
      (await endRun(run)).hasServicesToDelete && reconcileServices(run),
  );
}
