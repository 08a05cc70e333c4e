// A record as commit statuses and as a GitHub Deployment.

import { formatDuration, formatScore } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { sum } from "#base/units.ts";
import { isBelowMinimum } from "#serving/score/result.ts";
import { awaitsScore } from "../planner/scoring.ts";
import { isUnderway } from "../planner/standing.ts";
import { type Attempt, hasPassed, stageOf } from "../record/attempt.ts";
import { lastStart } from "../record/queries.ts";
import {
  type SubmissionRecord,
  isStopped,
  latestAttempt,
  mainAttempt,
  publicStatus,
} from "../record/record.ts";
import { STAGES, STAGE_NAMES, type Stage } from "../record/stages.ts";
import { type ReportContext, headlineOf } from "./headline.ts";
import { stressSummary } from "./stress-summary.ts";

/** The stages that each commit status covers. */
const STATUSES = groupBy(STAGE_NAMES, (stage) => STAGES[stage].status);

export interface CommitStatus {
  context: string;
  state: "pending" | "success" | "failure" | "error";
  description: string;
  run?: string;
}

export interface DeploymentView {
  id: string;
  commit: string;
  environment: string;
  state: "in_progress" | "success" | "failure" | "inactive";
  description: string;
  url?: string;
  run?: string;
}

export function statusPrefix(id: string): string {
  return `paddock/${id}/`;
}

function describePassed(attempt: Attempt, covers: readonly Stage[]): string {
  if (covers.includes("stress")) {
    return stressSummary(attempt.stress);
  }
  const seconds = sum(
    attempt.stages
      .filter(({ stage }) => covers.includes(stage))
      .map((stage) => stage.seconds),
  );
  return covers.includes("upload") && attempt.weights_reused
    ? "The weights were already stored."
    : `Done in ${formatDuration(seconds)}.`;
}

/** A stage that has not been reached has no status, so a failure leaves none pending. */
function stageStatuses(
  record: SubmissionRecord,
  context: ReportContext,
): CommitStatus[] {
  const attempt = latestAttempt(record);
  const current = stageOf(attempt);
  const { standing, line } = headlineOf(record, context);
  return [...STATUSES].flatMap(([name, covers]): CommitStatus[] => {
    const status = {
      context: statusPrefix(record.id) + name,
      run: record.updated?.run,
    };
    if (covers.every((stage) => hasPassed(attempt, stage))) {
      return [
        {
          ...status,
          state: "success",
          description: describePassed(attempt, covers),
        },
      ];
    }
    if (current === undefined || !covers.includes(current)) {
      return [];
    }
    if (attempt.failure) {
      return [
        {
          ...status,
          state: attempt.failure.fault === "input" ? "failure" : "error",
          description: attempt.failure.message,
        },
      ];
    }
    return isUnderway(standing)
      ? [{ ...status, state: "pending", description: line }]
      : [];
  });
}

function scoreStatus(
  record: SubmissionRecord,
  { settings }: ReportContext,
): CommitStatus[] {
  const { id, score, score_failure, updated } = record;
  const status = { context: `${statusPrefix(id)}score`, run: updated?.run };
  if (score) {
    const isLow = isBelowMinimum(score, settings);
    const verdict = isLow
      ? `, below the minimum of ${settings.policy.min_family_friendly_score}`
      : "";
    const description = `Family friendly: ${formatScore(score.score, score.standard_error)}${verdict}.`;
    return [{ ...status, state: isLow ? "failure" : "success", description }];
  }
  if (score_failure) {
    return [{ ...status, state: "error", description: score_failure.message }];
  }
  return awaitsScore(record, settings)
    ? [
        {
          ...status,
          state: "pending",
          description: "It serves, and is scored next.",
        },
      ]
    : [];
}

/** The statuses of a version, by commit. The commit of an earlier start has none that are wanted. */
export function statusesOf(
  record: SubmissionRecord,
  context: ReportContext,
): [commit: string, wanted: CommitStatus[]][] {
  const last = record.changes.at(-1);
  const starts = record.changes
    .filter(({ effect }) => effect === "start")
    .slice(-2);
  const statuses = starts.map(({ commit }, index): [string, CommitStatus[]] => [
    commit,
    index === starts.length - 1
      ? [...stageStatuses(record, context), ...scoreStatus(record, context)]
      : [],
  ]);
  if (
    last?.effect === "stop" &&
    isStopped(record) &&
    record.leaving.length === 0
  ) {
    const description = headlineOf(record, context).line;
    statuses.push([
      last.commit,
      [
        {
          context: `${statusPrefix(record.id)}teardown`,
          state: "success",
          description,
          run: record.updated?.run,
        },
      ],
    ]);
  }
  return statuses;
}

/** Undefined until the check has chosen a cluster. */
export function deploymentOf(
  record: SubmissionRecord,
  context: ReportContext,
): DeploymentView | undefined {
  const { id, serving, updated } = record;
  const { service } = mainAttempt(record);
  const commit = lastStart(record)?.commit;
  const state = (
    {
      pending: "in_progress",
      deployed: "success",
      failed: "failure",
      inactive: "inactive",
      torndown: "inactive",
    } as const
  )[publicStatus(record)];
  return commit && service
    ? {
        id,
        commit,
        environment: `paddock/${service.cluster}`,
        state,
        description: headlineOf(record, context).line,
        url: serving?.endpoint.url,
        run: updated?.run,
      }
    : undefined;
}
