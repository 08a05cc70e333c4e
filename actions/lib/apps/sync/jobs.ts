// The jobs of a run, in their order. Each can be killed or repeated at any moment.

import pMap from "p-map";
import type { Tip } from "../../adapters/git/git-state.ts";
import { InputError } from "../../base/errors.ts";
import { plural } from "../../base/format.ts";
import { tolerate } from "../../base/tolerate.ts";
import { claimedBy } from "../../pipeline/planner/claims.ts";
import {
  type PlanOptions,
  type PendingEvent,
  type Plan,
  plan,
} from "../../pipeline/planner/planner.ts";
import { livePreviews } from "../../pipeline/planner/previews.ts";
import { confirmationNotice } from "../../pipeline/planner/problems.ts";
import { openWork } from "../../pipeline/record/attempts.ts";
import { nextStep } from "../../pipeline/record/steps.ts";
import { PARALLEL_CHECKS } from "../../pipeline/stages/perform.ts";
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
import { claimedJobs, doNextStep, perform } from "./work.ts";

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
  const event = {
    type: "stopped",
    status: "torndown",
    reason: "withdrawn",
  } as const;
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
    claimedJobs(started.records, run, ["check"]).length > 0
      ? "patient"
      : "once";
  const traced = (await tolerate(run, () => tracePulls(run, look))) ?? [];

  const tip = await run.state.read();
  const jobs = claimedJobs(tip.records, run, ["check"]);
  const check = (): Promise<PendingEvent[]> =>
    pMap(
      jobs,
      async (job) => ({
        id: job.record.id,
        step: job.step,
        event: await perform(run, tip, job),
      }),
      { concurrency: PARALLEL_CHECKS },
    );
  const events =
    jobs.length === 0
      ? []
      : await run.progress.during(
          { label: `Checking ${plural(jobs.length, "submission")}` },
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
  while (await doNextStep(run, ids, ["check", "upload"])) {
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
    const worked = await doNextStep(run, ids, ["deploy", "stress"]);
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
        ({ record }) =>
          ids.includes(record.id) && nextStep(record)?.type !== "upload",
      )
      .map(({ record: { id } }) => ({
        id,
        event: { type: "unclaimed", interrupted: false },
      }));
  await advance(run, (tip) => ({ events: yielded(tip) }));
}
