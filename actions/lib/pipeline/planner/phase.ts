import { type Attempt, type Failure, stageOf } from "../record/attempt.ts";
import {
  type Stop,
  type SubmissionRecord,
  latestAttempt,
} from "../record/record.ts";
import type { Stage } from "../record/stages.ts";
import type { Waiting } from "./gpu-queue.ts";

/** A version's progress, as every report, commit status and table shows it. */
export type Phase =
  | { kind: "working"; stage: Stage }
  | { kind: "awaitingSource" }
  | { kind: "queued"; waiting: Waiting }
  | { kind: "failed"; failure: Failure }
  /** `passed` is for a preview or a local run, whose server has since stopped. */
  | { kind: "deployed" | "passed" | "idle"; attempt: Attempt }
  | { kind: "unhealthy"; attempt: Attempt; since: string; cause: string }
  | { kind: "displaced" }
  | { kind: "stopped"; reason: Exclude<Stop["reason"], "previewed"> };

/** The phase of an attempt that has passed or failed. */
export function finalPhase(attempt: Attempt): Phase {
  const { failure } = attempt;
  return failure ? { kind: "failed", failure } : { kind: "passed", attempt };
}

export function phaseOf(
  record: SubmissionRecord,
  queue: ReadonlyMap<string, Waiting>,
): Phase {
  const { status, reason, candidate, unhealthy } = record;
  const attempt = latestAttempt(record);
  if (reason !== undefined && reason !== "previewed") {
    return { kind: "stopped", reason };
  }
  if (candidate === undefined && unhealthy) {
    return { kind: "unhealthy", attempt, ...unhealthy };
  }
  if (candidate === undefined && (status === "deployed" || status === "idle")) {
    return { kind: status, attempt };
  }
  if (candidate === undefined && status === "displaced") {
    return { kind: "displaced" };
  }
  const stage = stageOf(attempt);
  if (reason === "previewed" || attempt.failure || stage === undefined) {
    return finalPhase(attempt);
  }
  if (stage === "render" && attempt.source?.needs) {
    return { kind: "awaitingSource" };
  }
  const waiting = queue.get(record.id);
  return waiting && stage === "render"
    ? { kind: "queued", waiting }
    : { kind: "working", stage };
}

export function isUnderway({ kind }: Phase): boolean {
  return kind === "working" || kind === "awaitingSource" || kind === "queued";
}
