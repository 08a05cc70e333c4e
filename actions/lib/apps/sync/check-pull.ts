import type { Tip } from "#adapters/git/git-state.ts";
import { writeComment } from "#adapters/github/comments.ts";
import { setStatus } from "#adapters/github/statuses.ts";
import { FILE_START } from "#base/documents/problem.ts";
import { InvalidFileError } from "#base/documents/read-document.ts";
import { tolerate } from "#base/tolerate.ts";
import { checkReport, checkSummary } from "#pipeline/report/check-report.ts";
import type { CommitStatus } from "#pipeline/report/commit-statuses.ts";
import {
  AWAITS_LABEL,
  NOTHING_TO_PREVIEW,
  PREVIEWED_BEFORE_QUEUE,
  PREVIEW_CONTEXT,
} from "#pipeline/report/preview-report.ts";
import type { Proposal } from "#pipeline/stages/forecast.ts";
import { type Review, review } from "#pipeline/stages/review.ts";
import { SETTINGS_FILES, type Setup } from "#spec/settings/read-settings.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import type { SyncRun } from "./run.ts";

/** A pull request, or a group of them in a merge queue. */
export interface Pull {
  /** Undefined for a merge group. */
  number?: number;
  head: string;
  /** GitHub's test merge commit, or the merge group's commit. */
  merge: string;
  isFork: boolean;
}

export interface PullCheck extends Review {
  report: string;
  state: CommitStatus["state"];
}

interface ReviewedPull {
  result: Review;
  setup: Setup;
  /** Hub commits by fingerprint. */
  shown: Map<string, string>;
}

/** Refuses to remove a cluster that still runs services, because they could then never be deleted. */
function assertKeepsClusters({
  settings,
  hasClusters,
  services,
  changedPaths,
}: Tip & Proposal): void {
  const file = SETTINGS_FILES.find((name) => changedPaths.includes(name));
  const errors = [...services.values()]
    .map(({ spec }) => spec)
    .filter((service) => !hasClusters || !settings.clusters[service.cluster])
    .map((service) => ({
      ...FILE_START,
      message: `${service.name} still runs on the cluster ${service.cluster}; keep the cluster in this file until the service has been torn down`,
    }));
  if (file && errors.length > 0) {
    throw new InvalidFileError(file, { errors, warnings: [] });
  }
}

async function reviewPull(
  run: SyncRun,
  { number, merge, isFork }: Pull,
): Promise<ReviewedPull> {
  try {
    const proposal = await run.state.propose(merge, number === undefined);
    assertKeepsClusters(proposal);
    const result = await review(proposal, {
      adapters: run.connect(proposal),
      lacksHubToken: isFork,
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

/** The status until a preview starts. It passes if there is nothing to preview, as a branch rule may require it. */
async function previewStatus(
  run: SyncRun,
  { files }: Review,
  { number, head }: Pull,
): Promise<CommitStatus[]> {
  if (number === undefined) {
    return [
      {
        context: PREVIEW_CONTEXT,
        state: "success",
        description: PREVIEWED_BEFORE_QUEUE,
      },
    ];
  }
  const { records } = await run.state.read();
  if (records.some(({ preview }) => preview?.head === head)) {
    return [];
  }
  const needsNoPreview = files.every(({ action }) =>
    [
      "route",
      "keep",
      "evaluate",
      "scale",
      "wake",
      "rollback",
      "shift",
      "pause",
      "teardown",
    ].includes(action),
  );
  return [
    {
      context: PREVIEW_CONTEXT,
      state: needsNoPreview ? "success" : "pending",
      description: needsNoPreview ? NOTHING_TO_PREVIEW : AWAITS_LABEL,
    },
  ];
}

/** Reports what merging a pull request would do. A fork's token is read-only, so a fork gets no comment. */
export async function checkPull(run: SyncRun, pull: Pull): Promise<PullCheck> {
  const { github } = run;
  const { result, setup, shown } = await reviewPull(run, pull);
  const state = stateOf(result, pull.isFork);
  const report = checkReport(result, setup);
  if (github && !pull.isFork) {
    const statuses: CommitStatus[] = [
      {
        context: "paddock/check",
        state,
        description: checkSummary(result),
        run: run.id,
      },
      ...(setup.settings.preview.required
        ? await previewStatus(run, result, pull)
        : []),
    ];
    for (const status of statuses) {
      await tolerate(run, () => setStatus(github, pull.head, status));
    }
    await tolerate(run, async () => {
      if (pull.number === undefined) {
        return;
      }
      // A late or repeated check must not overwrite a newer check's comment, or the post-merge report.
      const { isOpen, head } = await github.readPull(pull.number);
      if (isOpen && head === pull.head) {
        const author = setup.settings.pipeline.bot_login;
        await writeComment(
          { github, pull: pull.number, author },
          { text: report, shown, updateOnly: result.files.length === 0 },
        );
      }
    });
  }
  return { ...result, report, state };
}
