import type { Tip } from "#adapters/git/git-state.ts";
import { InputError } from "#base/errors.ts";
import { retry } from "#base/retry.ts";
import { tolerate } from "#base/tolerate.ts";
import { MINUTE_MS } from "#base/units.ts";
import { provisionalAmong } from "#pipeline/planner/assign-versions.ts";
import type { PlanOptions, Plan } from "#pipeline/planner/planner.ts";
import { noteChanges } from "#pipeline/record/events.ts";
import { isShrinking } from "#pipeline/record/service-record.ts";
import { Ledger } from "#pipeline/record/ledger.ts";
import { commitMessage } from "#pipeline/report/plan-report.ts";
import {
  BRIEF_LOOKUP_MS,
  idsInStore,
  planWithIds,
} from "#pipeline/stages/known-ids.ts";
import { type SyncRun, stampOf } from "./run.ts";

const PATIENT_LOOKUP_MS = 2 * MINUTE_MS;

/**
 * How long a plan may wait for the store's ids. A job that has just stored weights or started a
 * service must confirm the id. A run's first plan tries briefly, unless that would delay a teardown.
 */
function lookupLimitMs(
  { records, services }: Plan,
  { events = [], claimsWork }: PlanOptions,
): number | undefined {
  const provisional = provisionalAmong(records).map(({ id }) => id);
  const mustConfirm = events.some(
    (pending) =>
      "id" in pending &&
      provisional.includes(pending.id) &&
      ["upload", "deploy"].includes(pending.step?.stage ?? ""),
  );
  if (mustConfirm) {
    return PATIENT_LOOKUP_MS;
  }
  const isTearingDown = [...services.values()].some(isShrinking);
  return claimsWork && !isTearingDown ? BRIEF_LOOKUP_MS : undefined;
}

/** Where each cluster has its own store, the shared one may be closed to every job, and then holds no id. */
function isDenied(error: unknown): boolean {
  const cause = error instanceof Error ? error.cause : undefined;
  return cause instanceof Error && cause.name === "AccessDenied";
}

/** Asks the store at most once, so that planning again after a rejected push is quick. */
function plannerOf(
  run: SyncRun,
): (tip: Tip, stamp: Ledger["stamp"], options: PlanOptions) => Promise<Plan> {
  let stored: Promise<string[] | undefined> | undefined;
  return (tip, stamp, options) =>
    planWithIds(tip, stamp, options, async (draft) => {
      const limitMs = lookupLimitMs(draft, options);
      if (limitMs !== undefined) {
        stored ??= tolerate(run, () =>
          idsInStore(run.connect(tip), run.signal, limitMs).catch(
            (error: unknown) => {
              if (limitMs === PATIENT_LOOKUP_MS && isDenied(error)) {
                return [];
              }
              throw error;
            },
          ),
        );
      }
      return stored;
    });
}

/** What `update` would commit at this tip. */
export function planAt(
  run: SyncRun,
  tip: Tip,
  options: PlanOptions,
): Promise<Plan> {
  return plannerOf(run)(tip, stampOf(run), options);
}

/** Records which commit started or stopped each version, so that the report can go to that commit's pull request. */
async function recordSourceCommits(
  planned: Plan,
  tip: Tip,
  stamp: Ledger["stamp"],
): Promise<Plan> {
  const ledger = new Ledger(planned, stamp);
  for (const { id, effect } of planned.entries) {
    if (effect !== undefined) {
      const { file, changes } = ledger.get(id);
      const commit = await tip.lastChange(file);
      const last = changes.at(-1);
      if (last?.commit !== commit || last.effect !== effect) {
        ledger.apply(id, noteChanges([...changes, { effect, commit }]));
      }
    }
  }
  return { ...planned, records: ledger.records, entries: ledger.entries };
}

/** True if paddock.yaml names no cluster, and no service remains on a cluster that it used to name. */
export function isUnconfigured({ hasClusters, services }: Tip): boolean {
  return !hasClusters && services.size === 0;
}

/** Plans from the branch tip and commits the result. If the push is rejected, plans again from the new tip. */
export function update(
  run: SyncRun,
  optionsOf: (tip: Tip) => PlanOptions = () => ({}),
): Promise<Plan> {
  const plan = plannerOf(run);
  const attempt = async (): Promise<Plan> => {
    const tip = await run.state.read();
    if (!tip.hasClusters) {
      throw new InputError(
        "paddock.yaml names no cluster, so Paddock cannot reach the deployed services.",
        {
          fix: "Put the clusters back until their services have been torn down.",
        },
      );
    }
    const stamp = stampOf(run);
    const draft = await plan(tip, stamp, optionsOf(tip));
    const planned = await recordSourceCommits(draft, tip, stamp);
    await tip.commit(planned, commitMessage(planned, run.id));
    return planned;
  };
  return retry(attempt, run.signal, "long");
}
