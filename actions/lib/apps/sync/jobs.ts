// The jobs of a run, in order. Each is safe to kill or repeat at any moment.

import { uniq } from "es-toolkit";
import pMap from "p-map";
import type { Tip } from "#adapters/git/git-state.ts";
import { InputError } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import { tolerate } from "#base/tolerate.ts";
import { claimedBy } from "#pipeline/planner/claims.ts";
import {
  type PendingEvent,
  type Plan,
  type PlanOptions,
  plan,
} from "#pipeline/planner/planner.ts";
import { livePreviews } from "#pipeline/planner/previews.ts";
import { confirmationNotice } from "#pipeline/planner/problems.ts";
import { endStage } from "#pipeline/record/end-stage.ts";
import { UNCLAIM, stop } from "#pipeline/record/events.ts";
import { tasksOf } from "#pipeline/record/queries.ts";
import { nextJob } from "#pipeline/record/steps.ts";
import { PARALLEL_CHECKS } from "#pipeline/stages/check-step.ts";
import { announceProgress } from "./announce.ts";
import { deployGateway } from "./deploy-gateway.ts";
import { wakeWanted, watchApps } from "./gateway-notes.ts";
import { linkPullRequests } from "./link-pulls.ts";
import { findLostWeights } from "./lost-weights.ts";
import {
  type PullEvent,
  previewRequest,
  withdrawnPreviews,
} from "./preview.ts";
import { publishAnyway } from "./publish-routing.ts";
import { reconcileServices } from "./reconcile-services.ts";
import { type SyncRun, stampOf } from "./run.ts";
import { planAt, update } from "./update.ts";
import { watchUse } from "./watch-use.ts";
import { claimedSteps, doNextStep, perform, stepsOf } from "./work.ts";

export interface SyncOptions extends Pick<
  PlanOptions,
  "request" | "confirmed"
> {
  pullEvent?: PullEvent;
}

async function finishedRuns(run: SyncRun): Promise<Set<string>> {
  const { records } = await run.state.known();
  const claimants = new Set(
    tasksOf(records).flatMap(({ attempt }) => attempt.claim?.run ?? []),
  );
  claimants.delete(run.id);
  const finished = new Set<string>();
  for (const id of claimants) {
    if (await tolerate(run, async () => run.github?.hasEnded(id))) {
      finished.add(id);
    }
  }
  return finished;
}

async function firstPlanOptions(
  run: SyncRun,
  { request, confirmed, pullEvent }: SyncOptions,
): Promise<(tip: Tip) => PlanOptions> {
  const preview = pullEvent && (await previewRequest(run, pullEvent));
  // A teardown must not wait for GitHub's API, so it leaves these lookups to a later run.
  const { entries } = plan(await run.state.known(), stampOf(run), {
    confirmed,
  });
  const isTeardown =
    !pullEvent && entries.some(({ effect }) => effect === "stop");
  const withdrawn = isTeardown ? undefined : await withdrawnPreviews(run);
  const finished = isTeardown ? undefined : await finishedRuns(run);
  const event = stop("gone", "withdrawn");
  return ({ records }) => ({
    request,
    confirmed,
    preview,
    claimsWork: true,
    finishedRuns: finished,
    events: livePreviews(records).flatMap(({ id }) =>
      withdrawn?.has(id) ? { id, event } : [],
    ),
  });
}

/** What `startRun` would commit. */
export async function dryRun(
  run: SyncRun,
  options: SyncOptions,
): Promise<Plan> {
  const tip = await run.state.known();
  return planAt(run, tip, (await firstPlanOptions(run, options))(tip));
}

/** Updates the records to match the files, claims unclaimed work and runs its check stage. Needs no cluster. */
export async function startRun(
  run: SyncRun,
  options: SyncOptions,
): Promise<Plan> {
  const started = await update(run, await firstPlanOptions(run, options));
  if (started.unconfirmed.length > 0) {
    throw new InputError(confirmationNotice(started), {
      fix: "Run Sync with confirm (in a terminal, pass --confirm), or restore the files.",
      log: started.unconfirmed.join("\n"),
    });
  }
  // Only a check needs its pull request. A teardown's is looked up when the run ends.
  if (claimedSteps(started.records, run, ["plan"]).length > 0) {
    await tolerate(run, () => linkPullRequests(run, "retry"));
  }

  const tip = await run.state.known();
  const steps = claimedSteps(tip.records, run, ["plan"]);
  const check = (): Promise<PendingEvent[]> =>
    pMap(
      steps,
      async (work) => ({
        id: work.record.id,
        step: work.step,
        event: endStage(await perform(run, tip, work)),
      }),
      { concurrency: PARALLEL_CHECKS },
    );
  const label = `Checking ${plural(steps.length, "submission")}`;
  const events =
    steps.length === 0 ? [] : await run.progress.during({ label }, check);
  const checked = await update(run, () => ({ events }));
  const underway = [...steps, ...claimedBy(checked.records, run.id)];
  await announceProgress(
    run,
    underway.map(({ record }) => record.id),
  );
  return { ...checked, entries: [...started.entries, ...checked.entries] };
}

/** Makes the clusters match the records, and returns the problems found. */
export async function reconcile(
  run: SyncRun,
  { confirmed }: SyncOptions,
): Promise<string[]> {
  await update(run).catch(publishAnyway(run));
  const repaired = await reconcileServices(run, { confirmed, repairs: true });
  const useProblems = [
    ...(await deployGateway(run)),
    ...(await wakeWanted(run)),
    ...(await watchUse(run)),
    ...(await watchApps(run)),
  ];
  // This also deletes any service that was reverted while it was being repaired.
  const { problems } = await reconcileServices(run, { confirmed, waits: true });
  return uniq([
    ...repaired.problems,
    ...useProblems,
    ...problems,
    ...(await findLostWeights(run)),
  ]);
}

export async function upload(
  run: SyncRun,
  ids: readonly string[],
): Promise<void> {
  while (await doNextStep(run, ids, ["plan", "upload"])) {
    run.signal.throwIfAborted();
  }
}

/** Unclaims the versions that still wait for GPUs, so that any run can deploy them. False if another job has freed GPUs for one. */
async function leaveQueued(
  run: SyncRun,
  ids: readonly string[],
): Promise<boolean> {
  const hasStep = (state: Pick<Tip, "records">): boolean =>
    stepsOf(state, run, ids, ["deploy"]).length > 0;
  const planned = await update(run, (tip) => ({
    events: (hasStep(tip) ? [] : claimedBy(tip.records, run.id))
      .filter(
        ({ record }) => ids.includes(record.id) && nextJob(record) !== "upload",
      )
      .map(({ record: { id } }) => ({ id, event: UNCLAIM })),
  }));
  return !hasStep(planned);
}

/** Deploys and stresses these versions one at a time, and deletes the services that failed or were replaced. */
export async function deploy(
  run: SyncRun,
  ids: readonly string[],
): Promise<void> {
  for (;;) {
    await announceProgress(run, ids);
    const didStep = await doNextStep(run, ids, ["deploy"]);
    const { hasFreed, problems } = await reconcileServices(run, {
      waits: !didStep,
    });
    if (!didStep && !hasFreed && (await leaveQueued(run, ids))) {
      problems.forEach((problem) => run.progress.warn(problem));
      return;
    }
  }
}
