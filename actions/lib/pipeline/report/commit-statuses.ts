// A record as commit statuses and as a GitHub Deployment.

import { sumBy } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import { formatDuration, formatScore } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { isBelowMinimum } from "#serving/score/result.ts";
import { awaitsScore } from "../planner/scoring.ts";
import { isUnderway } from "../planner/phase.ts";
import { type Attempt, type Failure, hasPassed } from "../record/attempt.ts";
import { lastStart } from "../record/queries.ts";
import {
  type SubmissionRecord,
  isDeployed,
  latestAttempt,
  statusOf,
} from "../record/record.ts";
import { type Services, serviceOf } from "../record/service-record.ts";
import { STAGES, STAGE_NAMES, type Stage } from "../record/stages.ts";
import { verdictSentence } from "./evaluation-summary.ts";
import { type ReportContext, headlineOf, isStopping } from "./headline.ts";
import { stressSummary } from "./stress-summary.ts";

/** The stages that each commit status covers. */
const STATUSES = groupBy(STAGE_NAMES, (stage) => STAGES[stage].status);

const DIGEST_LENGTH = 12;
const DEPLOYMENT_STATES = {
  pending: "in_progress",
  deployed: "success",
  failed: "failure",
  inactive: "inactive",
  torndown: "inactive",
} as const;

export interface CommitStatus {
  context: string;
  state: "pending" | "success" | "failure" | "error";
  description: string;
  run?: string;
}

export interface DeploymentView {
  id: string;
  commit: string;
  /** True if the version has been started once, and no Deployment is known to have been written. */
  isFirst: boolean;
  environment: string;
  state: "in_progress" | "success" | "failure" | "inactive";
  description: string;
  url?: string;
  run?: string;
}

export function statusPrefix(id: string): string {
  return `paddock/${id}/`;
}

export function failureState({ fault }: Failure): CommitStatus["state"] {
  return fault === "input" ? "failure" : "error";
}

function describePassed(attempt: Attempt, covers: readonly Stage[]): string {
  if (covers.includes("stress")) {
    return stressSummary(attempt.stress);
  }
  if (covers.includes("evaluate")) {
    return attempt.evaluation
      ? verdictSentence(attempt.evaluation)
      : "Turned off.";
  }
  const ended = attempt.stages.filter(({ stage }) => covers.includes(stage));
  const seconds = sumBy(ended, (stage) => stage.seconds);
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
  const current = attempt.todo[0];
  const { phase, line } = headlineOf(record, context);
  return [...STATUSES].flatMap(([name, covers]): CommitStatus[] => {
    const status = {
      context: statusPrefix(record.id) + name,
      run: record.updated?.run,
    };
    if (covers.every((stage) => hasPassed(attempt, stage))) {
      if (!attempt.stages.some(({ stage }) => covers.includes(stage))) {
        return [];
      }
      const description = describePassed(attempt, covers);
      return [{ ...status, state: "success", description }];
    }
    if (current === undefined || !covers.includes(current)) {
      return [];
    }
    if (attempt.failure) {
      const state = failureState(attempt.failure);
      return [{ ...status, state, description: attempt.failure.message }];
    }
    return isUnderway(phase)
      ? [{ ...status, state: "pending", description: line }]
      : [];
  });
}

/** A shared adapter has one status for all its stages, so that hundreds fit GitHub's allowance. */
function progressStatuses(
  record: SubmissionRecord,
  context: ReportContext,
): CommitStatus[] {
  const all = stageStatuses(record, context);
  const shown = all.find(({ state }) => state !== "success") ?? all.at(-1);
  return record.main.submission.adapter && shown
    ? [{ ...shown, context: `${statusPrefix(record.id)}adapter` }]
    : all;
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
  const description = "Deployed, and waiting to be scored.";
  return awaitsScore(record, settings)
    ? [{ ...status, state: "pending", description }]
    : [];
}

function startCommits({ changes }: SubmissionRecord): string[] {
  return changes
    .filter(({ effect }) => effect === "start")
    .map(({ commit }) => commit);
}

/** A version's statuses, by commit. The previous start's commit gets an empty list, which closes its pending ones. */
export function statusesOf(
  record: SubmissionRecord,
  context: ReportContext,
): [commit: string, wanted: CommitStatus[]][] {
  const last = record.changes.at(-1);
  const starts = startCommits(record).slice(-2);
  const statuses = starts.map((commit, index): [string, CommitStatus[]] => [
    commit,
    index === starts.length - 1
      ? [...progressStatuses(record, context), ...scoreStatus(record, context)]
      : [],
  ]);
  if (
    last?.effect === "stop" &&
    record.wish !== "serve" &&
    !isStopping(record, context)
  ) {
    const teardown: CommitStatus = {
      context: `${statusPrefix(record.id)}teardown`,
      state: "success",
      description: headlineOf(record, context).line,
      run: record.updated?.run,
    };
    statuses.push([last.commit, [teardown]]);
  }
  return statuses;
}

function deploymentStateOf(
  record: SubmissionRecord,
  services: Services,
): DeploymentView["state"] {
  return isDeployed(record) &&
    (serviceOf(record, services)?.unhealthy ?? record.routing_failure)
    ? "failure"
    : DEPLOYMENT_STATES[statusOf(record)];
}

/** Changes whenever the record's Deployment must be written again. */
export function deploymentDigest(
  record: SubmissionRecord,
  services: Services,
): string {
  return digestOf([
    lastStart(record)?.commit,
    record.main.service?.cluster,
    deploymentStateOf(record, services),
    isDeployed(record) ? record.main.endpoint.url : undefined,
  ]).slice(0, DIGEST_LENGTH);
}

/** Undefined until the check has chosen a cluster, and if GitHub already shows this Deployment. */
export function deploymentOf(
  record: SubmissionRecord,
  context: ReportContext,
): DeploymentView | undefined {
  const { id, updated, reported_deployment } = record;
  const { service } = record.main;
  const starts = startCommits(record);
  const commit = starts.at(-1);
  return commit &&
    service &&
    reported_deployment !== deploymentDigest(record, context.services)
    ? {
        id,
        commit,
        isFirst: starts.length === 1 && reported_deployment === undefined,
        environment: `paddock/${service.cluster}`,
        state: deploymentStateOf(record, context.services),
        description: headlineOf(record, context).line,
        url: isDeployed(record) ? record.main.endpoint.url : undefined,
        run: updated?.run,
      }
    : undefined;
}
