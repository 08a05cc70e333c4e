// Makes GitHub show what the records say.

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

const PATIENT_LOOKS = 5;

async function post(
  github: GitHub,
  { comments, statuses, deployments }: Announcement,
  author: string,
): Promise<void> {
  const writes = [
    ...statuses.map(
      ({ commit, wanted, prefixes }) =>
        () =>
          writeStatuses(github, commit, wanted, prefixes),
    ),
    ...comments.map(
      ({ pull, text, isPreview }) =>
        () =>
          writeComment({ github, pull, author, isPreview }, { text }),
    ),
    ...deployments.map((view) => () => writeDeployment(github, view)),
  ];
  // A locked pull request must not keep the others from being told.
  const errors: unknown[] = [];
  for (const write of writes) {
    await write().catch((error: unknown) => errors.push(error));
  }
  if (errors.length > 0) {
    throw errors[0];
  }
}

/** Jobs write without a lock, so each goes on until what it wrote is what the tip says. */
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

/** Commits, then tells GitHub. An outage of its API holds no deployment up. */
export async function advance(
  run: SyncRun,
  optionsOf?: (tip: Tip) => PlanOptions,
): Promise<Plan> {
  const planned = await update(run, optionsOf);
  await tolerate(run, () => announce(run, changedIds(planned)));
  return planned;
}

/**
 * Finds the pull requests of the commits that the records name, and gives the ids that it changed.
 * GitHub may need some seconds, so only the last look takes a commit for a direct push.
 */
export async function tracePulls(
  run: SyncRun,
  look: "once" | "patient" | "last",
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
  for (let looks = look === "once" ? 1 : PATIENT_LOOKS; looks > 0; looks -= 1) {
    for (const commit of commits) {
      const pull = await github.mergedPull(commit);
      pulls.set(commit, pull ?? (look === "last" ? null : undefined));
      if (pull) {
        commits.delete(commit);
      }
    }
    if (looks > 1 && commits.size > 0) {
      await sleep(settings.pipeline.poll_s * 250, undefined, { signal });
    }
  }

  const newsOf = (tip: Tip): PendingEvent[] =>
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
  return changedIds(await update(run, (tip) => ({ events: newsOf(tip) })));
}
