import { setTimeout as sleep } from "node:timers/promises";
import { sortBy, uniq } from "es-toolkit";
import type { Tip } from "#adapters/git/git-state.ts";
import { digestOf } from "#base/digest.ts";
import type { PendingEvent } from "#pipeline/planner/planner.ts";
import { noteChanges } from "#pipeline/record/events.ts";
import type { Change } from "#pipeline/record/record.ts";
import { MAX_REPORTS_PER_RUN } from "./announce.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const PULL_LOOKUP_TRIES = 5;
/** Only the newest commits can be so new that GitHub lags. */
const RETRIED_COMMITS = 3;

/**
 * Looks up the pull request of each commit in the records, and commits it.
 * GitHub can lag a merge by seconds, so only a "final" lookup records an unmatched commit as a direct push.
 */
export async function linkPullRequests(
  run: SyncRun,
  mode: "retry" | "final",
): Promise<void> {
  const { github, signal } = run;
  const { records, settings } = await run.state.known();
  const unlinked = sortBy(records, [({ updated }) => updated?.at])
    .flatMap(({ changes }) => changes)
    .filter(({ pull }) => pull === undefined);
  let commits = uniq(unlinked.map(({ commit }) => commit)).slice(
    -MAX_REPORTS_PER_RUN,
  );
  if (github === undefined || commits.length === 0) {
    return;
  }
  const pulls = new Map<string, Change["pull"]>();

  for (let tries = 1; tries <= PULL_LOOKUP_TRIES; tries += 1) {
    for (const commit of commits) {
      const pull = await github.mergedPull(commit);
      pulls.set(commit, pull ?? (mode === "final" ? null : undefined));
    }
    commits = commits
      .filter((commit) => !pulls.get(commit))
      .slice(-RETRIED_COMMITS);
    if (tries < PULL_LOOKUP_TRIES && commits.length > 0) {
      await sleep(settings.pipeline.poll_s * 250, undefined, { signal });
    }
  }

  const eventsOf = (tip: Tip): PendingEvent[] =>
    tip.records.flatMap(({ id, changes }) => {
      const value = changes.map((change) =>
        change.pull === undefined
          ? { ...change, pull: pulls.get(change.commit) }
          : change,
      );
      return digestOf(value) === digestOf(changes)
        ? []
        : { id, event: noteChanges(value) };
    });
  await update(run, (tip) => ({ events: eventsOf(tip) }));
}
