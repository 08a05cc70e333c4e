import type { Tip } from "#adapters/git/git-state.ts";
import { writeComment } from "#adapters/github/comments.ts";
import { writeStatuses } from "#adapters/github/statuses.ts";
import { FILE_START } from "#base/documents/problem.ts";
import { InvalidFileError } from "#base/documents/read-document.ts";
import { tolerate } from "#base/tolerate.ts";
import { holdersOf } from "#pipeline/planner/gpu-queue.ts";
import { checkReport, checkSummary } from "#pipeline/report/check-report.ts";
import type { CommitStatus } from "#pipeline/report/commit-statuses.ts";
import {
  AWAITS_LABEL,
  NOTHING_TO_PREVIEW,
  PREVIEW_CONTEXT,
} from "#pipeline/report/preview-report.ts";
import type { Proposal } from "#pipeline/stages/forecast.ts";
import { type Review, review } from "#pipeline/stages/review.ts";
import { SETTINGS_FILES, type Setup } from "#spec/settings/read-settings.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import type { SyncRun } from "./run.ts";

export interface Pull {
  number: number;
  head: string;
  /** The commit that GitHub has prepared as its merge. */
  merge: string;
  isFork: boolean;
}

export interface PullCheck extends Review {
  report: string;
  state: CommitStatus["state"];
}

interface Reviewed {
  result: Review;
  setup: Setup;
  /** Hub commits by fingerprint. */
  shown: Map<string, string>;
}

/** A cluster that paddock.yaml has lost could no longer be pruned. */
function assertKeepsClusters({
  settings,
  hasClusters,
  records,
  changedPaths,
}: Tip & Proposal): void {
  const file = SETTINGS_FILES.find((name) => changedPaths.includes(name));
  const errors = [...holdersOf(records).values()]
    .filter(
      ({ service }) => !hasClusters || !settings.clusters[service.cluster],
    )
    .map(({ service }) => ({
      ...FILE_START,
      message: `${service.name} still runs on the cluster ${service.cluster}; keep that cluster until it has been torn down`,
    }));
  if (file && errors.length > 0) {
    throw new InvalidFileError(file, { errors, warnings: [] });
  }
}

async function reviewPull(
  run: SyncRun,
  { merge, isFork }: Pull,
): Promise<Reviewed> {
  try {
    const proposal = await run.state.propose(merge);
    assertKeepsClusters(proposal);
    const result = await review(proposal, {
      adapters: run.connect(proposal),
      isBlind: isFork,
      signal: run.signal,
    });
    const fingerprints = new Map(
      proposal.files.map(({ path, value }) => [path, value?.fingerprint ?? ""]),
    );
    const shown = result.files.flatMap(({ file, forecast }) =>
      forecast
        ? [[fingerprints.get(file) ?? "", forecast.model.commit] as const]
        : [],
    );
    return { result, setup: proposal, shown: new Map(shown) };
  } catch (error) {
    if (!(error instanceof InvalidFileError)) {
      throw error;
    }
    const { errors, warnings } = error.problems;
    const result: Review = {
      files: [
        { file: error.file, action: "refuse", stops: [], errors, warnings },
      ],
      unconfirmed: [],
    };
    return {
      result,
      setup: { settings: settingsSchema.parse({}), hasClusters: true },
      shown: new Map(),
    };
  }
}

function stateOf({ files }: Review, isFork: boolean): CommitStatus["state"] {
  if (files.some(({ action }) => action === "refuse")) {
    return "failure";
  }
  return !isFork && files.some(({ action }) => action === "unchecked")
    ? "error"
    : "success";
}

/** A branch rule that requires a preview must let through what has nothing to preview. */
async function awaitedPreview(
  run: SyncRun,
  { files }: Review,
  { head }: Pull,
): Promise<CommitStatus[]> {
  if (
    (await run.state.read()).records.some(
      ({ preview }) => preview?.head === head,
    )
  ) {
    return [];
  }
  const isIdle = files.every(({ action }) =>
    ["route", "keep", "pause", "teardown"].includes(action),
  );
  return [
    {
      context: PREVIEW_CONTEXT,
      state: isIdle ? "success" : "pending",
      description: isIdle ? NOTHING_TO_PREVIEW : AWAITS_LABEL,
    },
  ];
}

/** Says on a pull request what its merge would do. A fork's token cannot write, so it gets no comment. */
export async function checkPull(run: SyncRun, pull: Pull): Promise<PullCheck> {
  const { github } = run;
  const { result, setup, shown } = await reviewPull(run, pull);
  const state = stateOf(result, pull.isFork);
  const report = checkReport(result, setup);
  if (github && !pull.isFork) {
    await tolerate(run, async () =>
      writeStatuses(github, pull.head, [
        {
          context: "paddock/check",
          state,
          description: checkSummary(result),
          run: run.id,
        },
        ...(setup.settings.preview.required
          ? await awaitedPreview(run, result, pull)
          : []),
      ]),
    );
    await tolerate(run, async () => {
      // A late or repeated check must not overwrite a newer one, or the merge's report.
      const { isOpen, head } = await github.readPull(pull.number);
      if (isOpen && head === pull.head) {
        const thread = {
          github,
          pull: pull.number,
          author: setup.settings.pipeline.bot_login,
        };
        await writeComment(thread, {
          text: report,
          shown,
          editsOnly: result.files.length === 0,
        });
      }
    });
  }
  return { ...result, report, state };
}
