import type { Attempt, Failure } from "../record/attempt.ts";
import {
  type Reason,
  type SubmissionRecord,
  isDeployed,
  latestAttempt,
} from "../record/record.ts";
import { type Services, faultOf } from "../record/service-record.ts";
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
  | { kind: "unrouted"; attempt: Attempt; cause: string }
  | { kind: "standby"; until: string }
  | { kind: "displaced" }
  | { kind: "stopped"; reason: Exclude<Reason, "previewed"> };

/** The phase of an attempt that has passed or failed. */
export function finalPhase(attempt: Attempt): Phase {
  const { failure } = attempt;
  return failure ? { kind: "failed", failure } : { kind: "passed", attempt };
}

export function phaseOf(
  record: SubmissionRecord,
  {
    queue,
    services,
  }: { queue: ReadonlyMap<string, Waiting>; services: Services },
): Phase {
  const {
    wish,
    reason,
    move,
    standby_until = "",
    routing_failure: cause,
  } = record;
  const attempt = latestAttempt(record);
  if (reason !== undefined && reason !== "previewed") {
    return { kind: "stopped", reason };
  }
  if (!move && isDeployed(record)) {
    const unhealthy = faultOf(record, services);
    if (unhealthy) {
      return { kind: "unhealthy", attempt, ...unhealthy };
    }
    return cause
      ? { kind: "unrouted", attempt, cause }
      : { kind: "deployed", attempt };
  }
  if (!move && (wish === "sleep" || wish === "yield")) {
    return wish === "sleep" ? { kind: "idle", attempt } : { kind: "displaced" };
  }
  if (wish === "standby") {
    return { kind: "standby", until: standby_until };
  }
  const [stage] = attempt.todo;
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
