// Evaluates or wakes one version from a terminal, and leaves all other work to the next run.

import { PlatformError } from "#base/errors.ts";
import { claimFor, freeWork } from "#pipeline/planner/claims.ts";
import type {
  PendingEvent,
  Plan,
  RepoState,
} from "#pipeline/planner/planner.ts";
import { waitingFor } from "#pipeline/planner/references.ts";
import { deployedNamed, passedNamed } from "#pipeline/record/named.ts";
import { isEvaluating } from "#pipeline/record/record.ts";
import type { Evaluation } from "#serving/evaluation/result.ts";
import { deploy, upload } from "./jobs.ts";
import { publishRouting } from "./publish-routing.ts";
import { type SyncRun, stampOf } from "./run.ts";
import { update } from "./update.ts";
import { claimedSteps } from "./work.ts";

/** Makes the request, and does its steps and those of any reference, as far as they are free and have GPUs. */
async function workOn(
  run: SyncRun,
  type: "evaluate" | "wake",
  target: string,
): Promise<Plan & { id: string }> {
  const asked = await update(run, () => ({
    request: { type, targets: [target] },
  }));
  const { id } = passedNamed(asked.records, target);
  const claims = ({ records, settings }: RepoState): PendingEvent[] =>
    freeWork(records, run.id)
      .filter(({ record, attempt }) =>
        record.id === id
          ? attempt === record.main
          : waitingFor(record, records).some((work) => work.record.id === id),
      )
      .map(({ record }) => ({
        id: record.id,
        event: claimFor(stampOf(run), settings),
      }));
  for (;;) {
    const planned = await update(run, (tip) => ({ events: claims(tip) }));
    const ids = claimedSteps(planned.records, run, [
      "plan",
      "upload",
      "deploy",
    ]).map(({ record }) => record.id);
    if (ids.length === 0) {
      // A version whose service was running already has needed no step.
      await publishRouting(run);
      return { ...planned, id };
    }
    await upload(run, ids);
    await deploy(run, ids);
  }
}

export async function evaluateVersion(
  run: SyncRun,
  target: string,
): Promise<Evaluation & { id: string }> {
  const { id, records } = await workOn(run, "evaluate", target);
  const record = deployedNamed(records, id);
  const { evaluation } = record.main;
  if (isEvaluating(record) || evaluation === undefined) {
    throw new PlatformError(
      `The evaluation of ${id} waits for GPUs, or for another run.`,
      {
        fix: `A later sync ends it, and paddock status ${id} then shows the result.`,
      },
    );
  }
  return { id, ...evaluation };
}

export async function wakeVersion(
  run: SyncRun,
  target: string,
): Promise<Plan & { id: string }> {
  const tip = await run.state.read();
  const { service } = passedNamed(tip.records, target).main;
  if (service) {
    // A terminal that cannot reach the cluster would fail the version.
    const namespace = await run.connect(tip).clusters.open(service, run.signal);
    await namespace.observe(service.name);
  }
  return workOn(run, "wake", target);
}
