// Turns the preview label into a preview request, and finds the previews that are no longer wanted.

import type { GitHub } from "#adapters/github/github.ts";
import { writeStatuses } from "#adapters/github/statuses.ts";
import { problemLines } from "#base/documents/problem.ts";
import { groupBy } from "#base/grouping.ts";
import { tolerate } from "#base/tolerate.ts";
import { plan } from "#pipeline/planner/planner.ts";
import {
  PREVIEW_LABEL,
  type PreviewRequest,
  livePreviews,
} from "#pipeline/planner/previews.ts";
import { needsCheck } from "#pipeline/record/steps.ts";
import type { CommitStatus } from "#pipeline/report/commit-statuses.ts";
import {
  NOTHING_TO_PREVIEW,
  PREVIEW_CONTEXT,
} from "#pipeline/report/preview-report.ts";
import { type SyncRun, stampOf } from "./run.ts";

/** A pull request event. `labeller` is the user who added the preview label, if that was the event. */
export interface PullEvent {
  pull: number;
  head: string;
  labeller?: string;
}

async function isWanted(
  github: GitHub,
  { pull, head }: PullEvent,
): Promise<boolean> {
  const current = await github.readPull(pull);
  return (
    current.isOpen &&
    current.head === head &&
    current.labels.includes(PREVIEW_LABEL)
  );
}

/** The ids of previews whose pull request was closed, pushed to or unlabelled. Polled, as events can be lost. */
export async function withdrawnPreviews(run: SyncRun): Promise<Set<string>> {
  const { github } = run;
  const live = livePreviews((await run.state.known()).records);
  const byHead = groupBy(live, ({ preview }) => preview?.head);
  const ids = new Set<string>();
  for (const records of byHead.values()) {
    const preview = records[0]?.preview;
    if (
      github &&
      preview &&
      (await tolerate(run, () => isWanted(github, preview))) === false
    ) {
      records.forEach(({ id }) => ids.add(id));
    }
  }
  return ids;
}

async function requestOf(
  run: SyncRun,
  github: GitHub,
  event: PullEvent & { labeller: string },
): Promise<PreviewRequest | undefined> {
  const { pull, head, labeller } = event;
  const setStatus = async (
    state: CommitStatus["state"],
    description: string,
  ): Promise<undefined> => {
    run.progress.note(description);
    await writeStatuses(github, head, [
      { context: PREVIEW_CONTEXT, state, description, run: run.id },
    ]);
  };
  if (!(await isWanted(github, event))) {
    return undefined;
  }
  // Users with only the triage role can add labels too.
  if (!(await github.mayWrite(labeller))) {
    run.progress.note(
      `${labeller} has no write access to this repository, so no preview was started.`,
    );
    await github.removeLabel(pull, PREVIEW_LABEL);
    return undefined;
  }
  const proposal = await run.state.proposeHead(head);
  const planned = plan(proposal, stampOf(run), { confirmed: true });
  const isChanged = (path: string): boolean =>
    proposal.changedPaths.includes(path);
  const [problem] = planned.files
    .filter(({ path }) => isChanged(path))
    .flatMap(({ path, errors }) =>
      problemLines(path, { errors, warnings: [] }),
    );
  if (problem !== undefined) {
    return setStatus("failure", problem);
  }
  const ids = new Set(
    planned.assignments
      .filter(({ file }) => isChanged(file))
      .map(({ id }) => id),
  );
  const versions = planned.records.filter(
    (record) => ids.has(record.id) && needsCheck(record),
  );
  return versions.length > 0
    ? { pull, head, versions }
    : setStatus("success", NOTHING_TO_PREVIEW);
}

/** The pull request's files are only parsed, never run, and use the default branch's settings. */
export async function previewRequest(
  run: SyncRun,
  event: PullEvent,
): Promise<PreviewRequest | undefined> {
  const { github } = run;
  const { pull, labeller } = event;
  if (github === undefined) {
    return undefined;
  }
  if (labeller !== undefined) {
    return requestOf(run, github, { ...event, labeller });
  }
  // The label approves one commit. Remove it after a push, so that it can be added again for the new commit.
  await tolerate(run, async () => {
    const { isOpen, head, labels } = await github.readPull(pull);
    const { records } = await run.state.read();
    if (
      isOpen &&
      labels.includes(PREVIEW_LABEL) &&
      !records.some(({ preview }) => preview?.head === head)
    ) {
      await github.removeLabel(pull, PREVIEW_LABEL);
    }
  });
  return undefined;
}
