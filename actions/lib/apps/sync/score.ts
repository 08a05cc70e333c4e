// The score job. It needs no claim, because its checkpoint in the store makes repeating it cheap.

import { excerpt } from "#base/documents/printable.ts";
import { explain } from "#base/errors.ts";
import { orElse, tolerate } from "#base/tolerate.ts";
import { unscored } from "#pipeline/planner/scoring.ts";
import { type Event, change, note } from "#pipeline/record/events.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import { isDeployed } from "#pipeline/record/record.ts";
import { findDeployed, openReplier } from "#pipeline/stages/open-replier.ts";
import type { Score } from "#serving/score/result.ts";
import { scoreModel } from "#serving/score/score-model.ts";
import { announce, announceProgress } from "./announce.ts";
import { demandPods } from "./demand-pods.ts";
import { reconcileServices } from "./reconcile-services.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";
import { pauseUse } from "./watch-use.ts";

const MAX_FAILURE_LENGTH = 1000;

async function commitOutcome(
  run: SyncRun,
  id: string,
  event: Event,
): Promise<void> {
  // Record nothing for a version that was stopped meanwhile: its scoring only failed for lack of a server.
  const planned = await update(run, ({ records }) => ({
    events: deployedAmong(records)
      .filter((record) => record.id === id)
      .map(() => ({ id, event })),
  }));
  // The score may have retired the version, or let it go idle.
  if (
    planned.records.some((record) => record.id === id && !isDeployed(record))
  ) {
    const { problems } = await reconcileServices(run, { waits: true });
    problems.forEach((problem) => run.progress.warn(problem));
  }
}

/** Scores a deployed version and commits the score. A failure is committed too, and then rethrown. */
export async function scoreVersion(
  run: SyncRun,
  target: string,
  fresh = false,
): Promise<Score> {
  const { signal } = run;
  const tip = await run.state.read();
  const record = findDeployed(tip.records, target);
  const adapters = run.connect(tip);
  const score = async (): Promise<Score> =>
    scoreModel(
      {
        id: record.id,
        ...(await openReplier(record, adapters, signal)),
        timeoutSeconds: record.submission.stress.timeout_s,
        settings: tip.settings.score,
        judgeKey: adapters.judgeKey,
        openFile: tip.openFile,
        store: await adapters.openObjects(signal),
        fresh,
      },
      run,
    );
  await demandPods(run, tip.records.find(({ id }) => id === record.id)?.file);
  const resumeUse = await pauseUse(run, record.service.name);
  const result = await score()
    .finally(resumeUse)
    .catch(async (error: unknown) => {
      signal.throwIfAborted();
      const { message, fix } = explain(error);
      const at = new Date().toISOString();
      await commitOutcome(
        run,
        record.id,
        change("note a scoring failure", ({ score_failure }) => ({
          score_failure: {
            message: excerpt(`${message} ${fix}`, MAX_FAILURE_LENGTH),
            tries: (score_failure?.tries ?? 0) + 1,
            at,
          },
        })),
      );
      throw error;
    });
  await commitOutcome(
    run,
    record.id,
    note("note the score", { score: result, score_failure: undefined }),
  );
  return result;
}

/** Tries once to score each unscored version. Returns their ids, and a message for each failure. */
export async function scoreAll(
  run: SyncRun,
): Promise<{ ids: string[]; failures: string[] }> {
  const ids: string[] = [];
  const failures: string[] = [];
  for (;;) {
    const next = unscored(await run.state.read(), Date.now()).find(
      ({ id }) => !ids.includes(id),
    );
    if (next === undefined) {
      await tolerate(run, () => announce(run, ({ id }) => ids.includes(id)));
      return { ids, failures };
    }
    ids.push(next.id);
    await orElse(
      run.signal,
      () => scoreVersion(run, next.id),
      (cause) => failures.push(`Could not score ${next.id}. ${cause}`),
    );
    await announceProgress(run, [next.id]);
  }
}
