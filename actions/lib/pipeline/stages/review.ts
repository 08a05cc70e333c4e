// What a merge would do: the planner and the check, run on files that are not merged yet.

import pMap from "p-map";
import type { Problem, Problems } from "#base/documents/problem.ts";
import { locateField } from "#base/documents/read-document.ts";
import { AccessError, explain } from "#base/errors.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import { blendsOf } from "../planner/blends.ts";
import { holdersOf, noRoomBeside } from "../planner/gpu-queue.ts";
import { type PendingEvent, type Plan, plan } from "../planner/planner.ts";
import { endStage } from "../record/events.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  mainAttempt,
} from "../record/record.ts";
import { nextStep } from "../record/steps.ts";
import type { CheckAdapters } from "./adapters.ts";
import {
  type Checked,
  PARALLEL_CHECKS,
  checkOutcome,
  performCheck,
} from "./check-step.ts";
import { type Forecast, type Proposal, forecastOf } from "./forecast.ts";

export interface FileReview extends Problems {
  file: string;
  action:
    | "deploy"
    | "replace"
    | "route"
    | "keep"
    | "pause"
    | "teardown"
    | "refuse"
    | "unchecked";
  /** Another merge may take its number first. */
  id?: string;
  /** The versions that would stop, each with those that would keep its service. */
  stops: { id: string; service_stays_for: string[] }[];
  /** Why it was not checked. */
  obstacle?: string;
  forecast?: Forecast;
}

export interface Review {
  files: FileReview[];
  /** The services that would go, where they are too many to go without a confirmation. */
  unconfirmed: string[];
}

interface Finding {
  checked?: Checked;
  error?: unknown;
}

export interface Reviewer {
  adapters: CheckAdapters;
  /** It has no token, so it cannot tell a private model from an absent one. */
  isBlind: boolean;
  signal: AbortSignal;
}

function at(
  { text }: ManagedFile,
  field: string | undefined,
  message: string,
): Problem {
  return {
    ...locateField(text, [field ?? "model_repo", "model_repo"]),
    message,
  };
}

function reviewError(
  base: FileReview,
  file: ManagedFile,
  error: unknown,
  isBlind: boolean,
): FileReview {
  const { fault, message, fix, field } = explain(error);
  if (fault === "platform") {
    return { ...base, action: "unchecked", obstacle: `${message} ${fix}` };
  }
  return isBlind && error instanceof AccessError
    ? {
        ...base,
        action: "unchecked",
        obstacle: `A fork's pull request has no token for the Hub. ${message}`,
      }
    : {
        ...base,
        action: "refuse",
        errors: [at(file, field, `${message} ${fix}`)],
      };
}

function reviewBlend(
  base: FileReview,
  file: ManagedFile,
  { records }: Plan,
): FileReview {
  const [blend] = blendsOf({ files: [file], records });
  if (blend === undefined) {
    return { ...base, action: "pause" };
  }
  const message = `${blend.missing.join(", ")} must be deployed before it can be blended; paddock status lists the ids`;
  return blend.missing.length === 0
    ? { ...base, id: blend.id }
    : { ...base, action: "refuse", errors: [at(file, "members", message)] };
}

/** Why the GPU budget will never take it as things are. */
function budgetRefusal(
  { records, queue }: Plan,
  id: string,
  service: Service,
): string | undefined {
  const record = records.find((one) => one.id === id);
  const waiting = queue.get(id);
  const refusal = waiting?.isStuck
    ? noRoomBeside(service, waiting.blockedBy)
    : record && latestAttempt(record).failure;
  return refusal && `${refusal.message} ${refusal.fix}`;
}

function stopsOf(path: string, planned: Plan): FileReview["stops"] {
  const stopped = new Set(
    planned.entries
      .filter(({ event }) => event.type === "stopped")
      .map(({ id }) => id),
  );
  const holders = holdersOf(planned.records);
  return planned.records
    .filter(({ id, file }) => file === path && stopped.has(id))
    .map((record) => ({
      id: record.id,
      service_stays_for:
        holders.get(mainAttempt(record).service?.name ?? "")?.ids ?? [],
    }));
}

/** Nothing is committed, and no weight is read. */
export async function review(
  proposal: Proposal,
  { adapters, isBlind, signal }: Reviewer,
): Promise<Review> {
  const stamp = { run: "review", at: new Date().toISOString() };
  const planned = plan(proposal, stamp, { confirmed: true });
  const recordOf = (path: string): SubmissionRecord | undefined => {
    const id = planned.assignments.find(({ file }) => file === path)?.id;
    return planned.records.find((record) => record.id === id);
  };

  const check = async (path: string): Promise<Finding> => {
    const record = recordOf(path);
    const step = record && nextStep(record);
    try {
      return {
        checked:
          step?.stage === "check"
            ? await performCheck(step.input, adapters, signal)
            : undefined,
      };
    } catch (error) {
      signal.throwIfAborted();
      return { error };
    }
  };
  const findings = await pMap(
    proposal.changedPaths,
    async (path) => ({ path, record: recordOf(path), ...(await check(path)) }),
    { concurrency: PARALLEL_CHECKS },
  );
  // With no weights stored, the planner queues them and reserves nothing.
  const events = findings.flatMap(({ record, checked }): PendingEvent[] =>
    record && checked
      ? [
          {
            id: record.id,
            event: {
              ...endStage("check", stamp.at),
              ...checkOutcome({ ...checked, stored: false }),
            },
          },
        ]
      : [],
  );
  const after = plan(planned, stamp, { events, confirmed: true });

  const files = await pMap(
    findings,
    async ({ path, record, checked, error }): Promise<FileReview[]> => {
      const file = planned.files.find((one) => one.path === path);
      const stops = stopsOf(path, planned);
      const base = {
        file: path,
        id: record?.id,
        stops,
        errors: file?.errors ?? [],
        warnings: file?.warnings ?? [],
      };
      if (file === undefined) {
        return stops.length > 0 ? [{ ...base, action: "teardown" }] : [];
      }
      if (file.blend) {
        return [reviewBlend({ ...base, action: "route" }, file, after)];
      }
      if (error !== undefined) {
        return [
          reviewError({ ...base, action: "refuse" }, file, error, isBlind),
        ];
      }
      if (record === undefined || checked === undefined) {
        const valid = stops.some(({ id }) => id === record?.id)
          ? "pause"
          : "keep";
        return [{ ...base, action: record ? valid : "refuse" }];
      }
      const warnings = [
        ...file.warnings,
        ...checked.preflight.warnings.map((warning) =>
          at(file, "quantization", warning),
        ),
        ...checked.formatterWarnings.map((doubt) =>
          at(file, "formatter", doubt),
        ),
      ];
      const refusal = budgetRefusal(
        after,
        record.id,
        checked.preflight.service,
      );
      if (refusal !== undefined) {
        return [
          {
            ...base,
            action: "refuse",
            warnings,
            errors: [at(file, "serving", refusal)],
          },
        ];
      }
      const forecast = await forecastOf(checked, record, proposal, after);
      const incumbents = after.records.filter(
        (one) => one.file === path && one.status === "deployed",
      );
      const replaced = incumbents.map(({ id }) => ({
        id,
        service_stays_for: [],
      }));
      return [
        {
          ...base,
          action: replaced.length > 0 ? "replace" : "deploy",
          stops: replaced,
          warnings,
          forecast,
        },
      ];
    },
  );
  return {
    files: files.flat(),
    unconfirmed: plan(proposal, stamp).unconfirmed,
  };
}
