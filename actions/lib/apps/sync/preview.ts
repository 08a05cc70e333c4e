// Finds what a label asks to preview, and which previews have lost their pull request.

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
import { nextStep } from "#pipeline/record/steps.ts";
import type { CommitStatus } from "#pipeline/report/commit-statuses.ts";
import {
  NOTHING_TO_PREVIEW,
  PREVIEW_CONTEXT,
} from "#pipeline/report/preview-report.ts";
import { type SyncRun, stampOf } from "./run.ts";

/** What happened to a pull request. `labeller` is set where someone has just added the label. */
export interface PullEvent {
  pull: number;
  head: string;
  labeller?: string;
}

async function isWanted(
  github: GitHub,
  { pull, head }: PullEvent,
): Promise<boolean> {
  const now = await github.readPull(pull);
  return now.isOpen && now.head === head && now.labels.includes(PREVIEW_LABEL);
}

/** The ids of previews whose pull request has closed, moved on or lost the label. Events may be dropped, so every run asks. */
export async function withdrawnPreviews(run: SyncRun): Promise<Set<string>> {
  const { github } = run;
  const live = livePreviews((await run.state.read()).records);
  const ids = new Set<string>();
  for (const records of groupBy(
    live,
    ({ preview }) => preview?.head,
  ).values()) {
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
  const conclude = async (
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
  // Those who only triage may add labels too.
  if (!(await github.mayWrite(labeller))) {
    run.progress.note(
      `${labeller} may not write here, so the label starts no preview.`,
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
    return conclude("failure", problem);
  }
  const ids = new Set(
    planned.assignments
      .filter(({ file }) => isChanged(file))
      .map(({ id }) => id),
  );
  const versions = planned.records.filter(
    (record) => ids.has(record.id) && nextStep(record)?.stage === "check",
  );
  return versions.length > 0
    ? { pull, head, versions }
    : conclude("success", NOTHING_TO_PREVIEW);
}

/** The commit's files are only read as data, under the default branch's settings. */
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
  // A label speaks for one commit. Taking it off lets it be added for the next.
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
