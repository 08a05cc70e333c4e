// Updates comments, commit statuses and Deployments on GitHub to match the records.

import { setTimeout as sleep } from "node:timers/promises";
import type { Tip } from "#adapters/git/git-state.ts";
import { writeComment } from "#adapters/github/comments.ts";
import type { GitHub } from "#adapters/github/github.ts";
import { writeDeployment, writeStatuses } from "#adapters/github/statuses.ts";
import { digestOf } from "#base/digest.ts";
import { tolerate } from "#base/tolerate.ts";
import type {
  PlanOptions,
  PendingEvent,
  Plan,
} from "#pipeline/planner/planner.ts";
import type { Change } from "#pipeline/record/record.ts";
import {
  type Activity,
  type Announcement,
  announcementOf,
} from "#pipeline/report/announcement.ts";
import type { SyncRun } from "./run.ts";
import { changedIds, update } from "./update.ts";

const PULL_LOOKUP_TRIES = 5;

async function post(
  github: GitHub,
  { comments, statuses, deployments }: Announcement,
  author: string,
): Promise<void> {
  // One failure, such as a locked pull request, must not block the other updates.
  const errors: unknown[] = [];
  const collect = (error: unknown): number => errors.push(error);
  for (const { commit, wanted, prefixes } of statuses) {
    await writeStatuses(github, commit, wanted, prefixes).catch(collect);
  }
  for (const { pull, text, isPreview } of comments) {
    const thread = { github, pull, author, isPreview };
    await writeComment(thread, { text }).catch(collect);
  }
  for (const view of deployments) {
    await writeDeployment(github, view).catch(collect);
  }
  if (errors.length > 0) {
    throw errors[0];
  }
}

/** Jobs post without a lock, so each repeats until its last post matches the latest records. */
export async function announce(
  { github, state }: SyncRun,
  ids: readonly string[],
  activity?: Activity,
): Promise<void> {
  if (github === undefined || ids.length === 0) {
    return;
  }
  let posted: string | undefined;
  for (;;) {
    const tip = await state.read();
    const announcement = announcementOf(tip, ids, activity);
    if (digestOf(announcement) === posted) {
      return;
    }
    await post(github, announcement, tip.settings.pipeline.bot_login);
    posted = digestOf(announcement);
  }
}

/** Commits a plan and posts its changes. A failed post only warns, so a GitHub outage blocks no deployment. */
export async function commitAndAnnounce(
  run: SyncRun,
  optionsOf?: (tip: Tip) => PlanOptions,
): Promise<Plan> {
  const planned = await update(run, optionsOf);
  await tolerate(run, () => announce(run, changedIds(planned)));
  return planned;
}

/**
 * Looks up the pull request of each commit in the records, and returns the ids of the updated records.
 * GitHub can lag a merge by seconds, so only a "final" lookup records an unmatched commit as a direct push.
 */
export async function linkPullRequests(
  run: SyncRun,
  mode: "once" | "retry" | "final",
): Promise<string[]> {
  const { github, signal } = run;
  const { records, settings } = await run.state.read();
  const commits = new Set(
    records.flatMap(({ changes }) =>
      changes
        .filter(({ pull }) => pull === undefined)
        .map(({ commit }) => commit),
    ),
  );
  if (github === undefined || commits.size === 0) {
    return [];
  }
  const pulls = new Map<string, Change["pull"]>();
  const maxTries = mode === "once" ? 1 : PULL_LOOKUP_TRIES;
  for (let tries = 1; tries <= maxTries; tries += 1) {
    for (const commit of commits) {
      const pull = await github.mergedPull(commit);
      pulls.set(commit, pull ?? (mode === "final" ? null : undefined));
      if (pull) {
        commits.delete(commit);
      }
    }
    if (tries < maxTries && commits.size > 0) {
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
        : { id, event: { type: "noted", field: "changes", value } };
    });
  return changedIds(await update(run, (tip) => ({ events: eventsOf(tip) })));
}
