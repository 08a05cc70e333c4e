// Evaluates one deployed version from a terminal, and leaves all other work to the next run.

import { PlatformError } from "#base/errors.ts";
import { claimFor, freeWork } from "#pipeline/planner/claims.ts";
import type { PendingEvent, RepoState } from "#pipeline/planner/planner.ts";
import { waitingFor } from "#pipeline/planner/references.ts";
import { deployedNamed } from "#pipeline/record/named.ts";
import type { Evaluation } from "#serving/evaluation/result.ts";
import { deploy, upload } from "./jobs.ts";
import { type SyncRun, stampOf } from "./run.ts";
import { update } from "./update.ts";
import { claimedSteps } from "./work.ts";

export async function evaluateVersion(
  run: SyncRun,
  target: string,
): Promise<Evaluation & { id: string }> {
  const asked = await update(run, () => ({
    request: { type: "evaluate", targets: [target] },
  }));
  const { id } = deployedNamed(asked.records, target);
  const claims = ({ records, settings }: RepoState): PendingEvent[] =>
    freeWork(records, run.id)
      .filter(({ record, attempt }) =>
        record.id === id
          ? attempt === record.evaluating
          : waitingFor(record, records).some((work) => work.record.id === id),
      )
      .map(({ record }) => ({
        id: record.id,
        event: claimFor(stampOf(run), settings),
      }));
  for (;;) {
    const { records } = await update(run, (tip) => ({ events: claims(tip) }));
    const ids = claimedSteps(records, run, ["upload", "deploy"]).map(
      ({ record }) => record.id,
    );
    if (ids.length === 0) {
      const { evaluating, serving } = deployedNamed(records, id);
      if (evaluating || serving.evaluation === undefined) {
        throw new PlatformError(
          `The evaluation of ${id} waits for GPUs, or for another run.`,
          {
            fix: `A later sync ends it, and paddock status ${id} then shows the result.`,
          },
        );
      }
      return { id, ...serving.evaluation };
    }
    await upload(run, ids);
    await deploy(run, ids);
  }
}
