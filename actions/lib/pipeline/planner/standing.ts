import { type Attempt, type Failure, stageOf } from "../record/attempt.ts";
import {
  type Stop,
  type SubmissionRecord,
  latestAttempt,
} from "../record/record.ts";
import type { Stage } from "../record/stages.ts";
import type { Waiting } from "./gpu-queue.ts";

/** Where a version stands. Every report, status and table prints this. */
export type Standing =
  | { kind: "working"; stage: Stage }
  | { kind: "queued"; waiting: Waiting }
  | { kind: "failed"; failure: Failure }
  /** `passed` is for a preview or a local run, whose server has stopped since. */
  | { kind: "deployed" | "passed"; attempt: Attempt }
  | { kind: "displaced" }
  | { kind: "stopped"; reason: Exclude<Stop["reason"], "previewed"> };

/** For an attempt that ran until it passed or failed. */
export function finalStanding(attempt: Attempt): Standing {
  const { failure } = attempt;
  return failure ? { kind: "failed", failure } : { kind: "passed", attempt };
}

export function standingOf(
  record: SubmissionRecord,
  queue: ReadonlyMap<string, Waiting>,
): Standing {
  const { status, reason, candidate } = record;
  const attempt = latestAttempt(record);
  if (reason !== undefined && reason !== "previewed") {
    return { kind: "stopped", reason };
  }
  if (candidate === undefined && status === "deployed") {
    return { kind: "deployed", attempt };
  }
  if (candidate === undefined && status === "displaced") {
    return { kind: "displaced" };
  }
  const stage = stageOf(attempt);
  if (reason === "previewed" || attempt.failure || stage === undefined) {
    return finalStanding(attempt);
  }
  const waiting = queue.get(record.id);
  return waiting && stage === "render"
    ? { kind: "queued", waiting }
    : { kind: "working", stage };
}

export function isUnderway({ kind }: Standing): boolean {
  return kind === "working" || kind === "queued";
}
