import type { Tip } from "#adapters/git/git-state.ts";
import { InputError } from "#base/errors.ts";
import { retry } from "#base/retry.ts";
import { holdersOf } from "#pipeline/planner/gpu-queue.ts";
import {
  type PlanOptions,
  type Plan,
  plan,
} from "#pipeline/planner/planner.ts";
import { Ledger } from "#pipeline/record/ledger.ts";
import { commitMessage } from "#pipeline/report/plan-report.ts";
import { type SyncRun, stampOf } from "./run.ts";

/** Records which commit started or stopped each version, so that the report can go to that commit's pull request. */
async function recordSourceCommits(
  planned: Plan,
  tip: Tip,
  stamp: Ledger["stamp"],
): Promise<Plan> {
  const ledger = new Ledger(planned.records, stamp, planned.entries);
  for (const { id, effect } of planned.entries) {
    if (effect !== undefined) {
      const { file, changes } = ledger.get(id);
      const commit = await tip.lastChange(file);
      const last = changes.at(-1);
      if (last?.commit !== commit || last.effect !== effect) {
        const value = [...changes, { effect, commit }];
        ledger.apply(id, { type: "noted", field: "changes", value });
      }
    }
  }
  return { ...planned, records: ledger.records, entries: ledger.entries };
}

/** True if paddock.yaml names no cluster, and no service remains on a cluster that it used to name. */
export function isUnconfigured({ hasClusters, records }: Tip): boolean {
  return !hasClusters && holdersOf(records).size === 0;
}

/** Plans from the branch tip and commits the result. If the push is rejected, plans again from the new tip. */
export function update(
  run: SyncRun,
  optionsOf: (tip: Tip) => PlanOptions = () => ({}),
): Promise<Plan> {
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
    const draft = plan(tip, stamp, optionsOf(tip));
    const planned = await recordSourceCommits(draft, tip, stamp);
    await tip.commit(planned.records, commitMessage(planned, run.id));
    return planned;
  };
  return retry(attempt, run.signal, "long");
}

export function changedIds({ entries }: Plan): string[] {
  return [...new Set(entries.map(({ id }) => id))];
}
