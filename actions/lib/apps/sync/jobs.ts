// The jobs of a run, in their order. Each can be killed or repeated at any moment.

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
import { UNCLAIMED, tearDown } from "#pipeline/record/events.ts";
import { openWork } from "#pipeline/record/queries.ts";
import { nextJob } from "#pipeline/record/steps.ts";
import { PARALLEL_CHECKS } from "#pipeline/stages/check-step.ts";
import { advance, announce, tracePulls } from "./announce.ts";
import {
  type PullEvent,
  previewRequest,
  withdrawnPreviews,
} from "./preview.ts";
import { prune } from "./prune.ts";
import { publishRouting } from "./publish-routing.ts";
import { repair } from "./repair.ts";
import { type SyncRun, stampOf } from "./run.ts";
import { changedIds, update } from "./update.ts";
import { claimedSteps, doNextStep, perform } from "./work.ts";

export interface SyncOptions extends Pick<
  PlanOptions,
  "request" | "confirmed"
> {
  pullEvent?: PullEvent;
}

async function finishedRuns(run: SyncRun): Promise<Set<string>> {
  const { records } = await run.state.read();
  const finished = new Set<string>();
  for (const id of new Set(
    openWork(records).flatMap(({ attempt }) => attempt.claim?.run ?? []),
  )) {
    if (
      id !== run.id &&
      (await tolerate(run, async () => run.github?.hasEnded(id)))
    ) {
      finished.add(id);
    }
  }
  return finished;
}

async function firstPlanOptions(
  run: SyncRun,
  wishes: SyncOptions,
): Promise<(tip: Tip) => PlanOptions> {
  const { request, confirmed, pullEvent } = wishes;
  const preview = pullEvent && (await previewRequest(run, pullEvent));
  const withdrawn = await withdrawnPreviews(run);
  const finished = await finishedRuns(run);
  const event = tearDown("withdrawn");
  return ({ records }) => ({
    request,
    confirmed,
    preview,
    takesWork: true,
    finishedRuns: finished,
    events: livePreviews(records).flatMap(({ id }) =>
      withdrawn.has(id) ? { id, event } : [],
    ),
  });
}

/** What `startRun` would commit. */
export async function dryRun(run: SyncRun, wishes: SyncOptions): Promise<Plan> {
  const tip = await run.state.read();
  return plan(tip, stampOf(run), (await firstPlanOptions(run, wishes))(tip));
}

/** Commits what the files ask for, claims the free work and checks it. It needs no cluster. */
export async function startRun(
  run: SyncRun,
  wishes: SyncOptions,
): Promise<Plan> {
  const started = await update(run, await firstPlanOptions(run, wishes));
  if (started.unconfirmed.length > 0) {
    throw new InputError(confirmationNotice(started), {
      fix: "Confirm it (in a terminal, with --confirm), or put the files back.",
      log: started.unconfirmed.join("\n"),
    });
  }
  // A teardown does not wait for GitHub to find its pull request.
  const look =
    claimedSteps(started.records, run, ["plan"]).length > 0
      ? "patient"
      : "once";
  const traced = (await tolerate(run, () => tracePulls(run, look))) ?? [];

  const tip = await run.state.read();
  const steps = claimedSteps(tip.records, run, ["plan"]);
  const check = (): Promise<PendingEvent[]> =>
    pMap(
      steps,
      async (work) => ({
        id: work.record.id,
        step: work.step,
        event: await perform(run, tip, work),
      }),
      { concurrency: PARALLEL_CHECKS },
    );
  const events =
    steps.length === 0
      ? []
      : await run.progress.during(
          { label: `Checking ${plural(steps.length, "submission")}` },
          check,
        );
  const checked = await update(run, () => ({ events }));
  await tolerate(run, () =>
    announce(run, [...changedIds(started), ...traced, ...changedIds(checked)]),
  );
  return { ...checked, entries: [...started.entries, ...checked.entries] };
}

/** Makes the clusters hold what the records do, and gives what is wrong in them. */
export async function reconcile(
  run: SyncRun,
  { confirmed }: SyncOptions,
): Promise<string[]> {
  await advance(run);
  // Traffic leaves a service before it goes.
  const unrouted = await publishRouting(run);
  await prune(run, { confirmed });
  const dead = await repair(run);
  // This also takes away what a revert overtook while it was applied.
  const { troubles } = await prune(run, { confirmed, waits: true });
  return [...unrouted, ...dead, ...troubles];
}

export async function upload(
  run: SyncRun,
  ids: readonly string[],
): Promise<void> {
  while (await doNextStep(run, ids, ["plan", "upload"])) {
    run.signal.throwIfAborted();
  }
}

/** Starts and stresses these submissions in turn, and frees what they replace or fail on. */
export async function deploy(
  run: SyncRun,
  ids: readonly string[],
): Promise<void> {
  const warn = (trouble: string): void => run.progress.warn(trouble);
  for (;;) {
    const worked = await doNextStep(run, ids, ["deploy"]);
    if (worked) {
      (await publishRouting(run)).forEach(warn);
    }
    const { released, troubles } = await prune(run, { waits: !worked });
    if (!worked && !released) {
      troubles.forEach(warn);
      break;
    }
  }
  // Those that wait for GPUs go to whichever run finds room for them.
  const yielded = ({ records }: Tip): PendingEvent[] =>
    claimedBy(records, run.id)
      .filter(
        ({ record }) => ids.includes(record.id) && nextJob(record) !== "upload",
      )
      .map(({ record: { id } }) => ({
        id,
        event: UNCLAIMED,
      }));
  await advance(run, (tip) => ({ events: yielded(tip) }));
}
