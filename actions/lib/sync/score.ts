// The score job. Its checkpoint in the store makes a repeat cheap, so it takes no claim.

import type { Tip } from "../adapters/git-state.ts";
import { isBelowMinimum } from "../arena/eligibility.ts";
import type { RecordEvent } from "../plan/events.ts";
import type { News } from "../plan/planner.ts";
import { unscored } from "../plan/scoring.ts";
import { findDeployed, openReplier } from "../replies/open-replier.ts";
import { excerpt } from "../report/printable.ts";
import type { Score } from "../score/result.ts";
import { scoreModel } from "../score/score-model.ts";
import { orElse } from "../tolerate.ts";
import { advance } from "./announce.ts";
import { prune } from "./prune.ts";
import { publishRouting } from "./publish-routing.ts";
import type { Run } from "./run.ts";

const LONGEST_FAILURE = 1000;

function newsOf(
  { records, settings }: Tip,
  id: string,
  outcome: Score | string,
): News[] {
  const record = records.find((one) => one.id === id);
  const isServing = record?.status === "deployed";
  if (typeof outcome === "string") {
    // One that was stopped meanwhile has only lost its server.
    return isServing
      ? [
          {
            id,
            event: {
              type: "scoringFailed",
              message: excerpt(outcome, LONGEST_FAILURE),
            },
          },
        ]
      : [];
  }
  const events: RecordEvent[] = [{ type: "scored", score: outcome }];
  if (
    isServing &&
    !record.submission.pinned &&
    isBelowMinimum(outcome, settings)
  ) {
    const why = `Its family-friendly score is ${outcome.score.toFixed(3)}, and the operator's minimum is ${settings.policy.min_family_friendly_score}.`;
    events.push({ type: "retired", at: new Date().toISOString(), why });
  }
  return events.map((event) => ({ id, event }));
}

/** Scores a deployed version and commits the outcome. It gives the score, or why there is none. */
export async function scoreVersion(
  run: Run,
  target: string,
  fresh = false,
): Promise<Score | string> {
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
  const outcome = await orElse(signal, score, (cause) => cause);
  const { entries } = await advance(run, (latest) => ({
    news: newsOf(latest, record.id, outcome),
  }));
  if (entries.some(({ event }) => event.type === "retired")) {
    const troubles = [
      ...(await publishRouting(run)),
      ...(await prune(run, { waits: true })).troubles,
    ];
    troubles.forEach((trouble) => run.progress.note(`warning: ${trouble}`));
  }
  return outcome;
}

/** Tries once each version that awaits its score, and gives why any has none. */
export async function scoreAll(
  run: Run,
): Promise<{ ids: string[]; failures: string[] }> {
  const ids: string[] = [];
  const failures: string[] = [];
  for (;;) {
    const next = unscored(await run.state.read()).find(
      ({ id }) => !ids.includes(id),
    );
    if (next === undefined) {
      return { ids, failures };
    }
    ids.push(next.id);
    const outcome = await scoreVersion(run, next.id);
    if (typeof outcome === "string") {
      failures.push(`${next.id} has no score. ${outcome}`);
    }
  }
}
