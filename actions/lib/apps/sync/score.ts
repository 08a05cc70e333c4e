// The score job. Its checkpoint in the store makes a repeat cheap, so it takes no claim.

import { excerpt } from "#base/documents/printable.ts";
import { explain } from "#base/errors.ts";
import { orElse } from "#base/tolerate.ts";
import { unscored } from "#pipeline/planner/scoring.ts";
import type { RecordEvent } from "#pipeline/record/events.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import { findDeployed, openReplier } from "#pipeline/stages/open-replier.ts";
import type { Score } from "#serving/score/result.ts";
import { scoreModel } from "#serving/score/score-model.ts";
import { advance } from "./announce.ts";
import { withdraw } from "./prune.ts";
import type { SyncRun } from "./run.ts";

const LONGEST_FAILURE = 1000;

async function commitOutcome(
  run: SyncRun,
  id: string,
  eventFor: (record: SubmissionRecord) => RecordEvent,
): Promise<void> {
  // One that was stopped meanwhile has only lost its server.
  const { entries } = await advance(run, ({ records }) => ({
    events: deployedAmong(records)
      .filter((record) => record.id === id)
      .map((record) => ({ id, event: eventFor(record) })),
  }));
  if (entries.some(({ event }) => event.type === "stopped" && event.retired)) {
    (await withdraw(run)).forEach((trouble) => run.progress.warn(trouble));
  }
}

/** Scores a deployed version. It commits the score, or the failure that it throws. */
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
        replier: await openReplier(record, adapters, signal),
        timeoutSeconds: record.submission.stress.timeout_s,
        settings: tip.settings.score,
        judgeKey: adapters.judgeKey,
        openFile: tip.openFile,
        store: await adapters.openObjects(signal),
        fresh,
      },
      run,
    );
  const result = await score().catch(async (error: unknown) => {
    signal.throwIfAborted();
    const { message, fix } = explain(error);
    const at = new Date().toISOString();
    await commitOutcome(run, record.id, ({ score_failure }) => ({
      type: "noted",
      field: "score_failure",
      value: {
        message: excerpt(`${message} ${fix}`, LONGEST_FAILURE),
        tries: (score_failure?.tries ?? 0) + 1,
        at,
      },
    }));
    throw error;
  });
  await commitOutcome(run, record.id, () => ({
    type: "noted",
    field: "score",
    value: result,
  }));
  return result;
}

/** Tries once each version that awaits its score, and gives why any has none. */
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
      return { ids, failures };
    }
    ids.push(next.id);
    await orElse(
      run.signal,
      () => scoreVersion(run, next.id),
      (cause) => failures.push(`${next.id} has no score. ${cause}`),
    );
  }
}
