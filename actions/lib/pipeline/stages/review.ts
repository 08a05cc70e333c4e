// Predicts the effect of a merge, by running the planner and the check on the unmerged files.

import { compact } from "es-toolkit";
import pMap from "p-map";
import {
  FILE_START,
  type Problem,
  type Problems,
} from "#base/documents/problem.ts";
import { locateField } from "#base/documents/read-document.ts";
import { AccessError, explain } from "#base/errors.ts";
import { orElse } from "#base/tolerate.ts";
import type { Service } from "#serving/manifest/service.ts";
import { type ManagedFile, isMisnamed } from "#spec/submission/managed-file.ts";
import { blendsOf } from "../planner/blends.ts";
import { type Waiting, gpuBudgetError } from "../planner/gpu-queue.ts";
import { holdersOf } from "../planner/holders.ts";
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
import {
  BRIEF_LOOKUP_MS,
  type IdHistory,
  idsInStore,
  planWithIds,
} from "./known-ids.ts";
import { type Forecast, type Proposal, forecastOf } from "./forecast.ts";
import { assertRival, rivalsOf, skippedLimitsWarning } from "./rivals.ts";

export interface FileReview extends Problems {
  file: string;
  action:
    | "deploy"
    | "replace"
    | "route"
    | "keep"
    | "scale"
    | "wake"
    | "pause"
    | "teardown"
    | "refuse"
    | "ignore"
    | "unchecked";
  /** Provisional: another merge may take this version number first. */
  id?: string;
  /** The versions that would stop, each with the other versions that would keep its service running. */
  stops: { id: string; service_stays_for: string[] }[];
  /** Why the file could not be checked. */
  obstacle?: string;
  forecast?: Forecast;
  /** For `scale`: the version's replicas after the merge. */
  replicas?: number;
  /** For `scale` and `wake`, if the GPUs are not free. */
  waiting?: Waiting;
}

export interface Review {
  files: FileReview[];
  /** Services in a mass teardown that would need confirmation. */
  unconfirmed: string[];
}

interface CheckedFile {
  path: string;
  record?: SubmissionRecord;
  checked?: Checked;
  error?: unknown;
}

export interface ReviewOptions {
  adapters: CheckAdapters;
  /** There is no Hub token, so a private model cannot be told from a missing one. */
  lacksHubToken: boolean;
  signal: AbortSignal;
}

function problemAt(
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
  lacksHubToken: boolean,
): FileReview {
  const { fault, message, fix, field } = explain(error);
  if (fault === "platform") {
    return { ...base, action: "unchecked", obstacle: `${message} ${fix}` };
  }
  if (lacksHubToken && error instanceof AccessError) {
    const obstacle = `A fork's pull request has no token for the Hub. ${message}`;
    return { ...base, action: "unchecked", obstacle };
  }
  const errors = [problemAt(file, field, `${message} ${fix}`)];
  return { ...base, action: "refuse", errors };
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
    : {
        ...base,
        action: "refuse",
        errors: [problemAt(file, "members", message)],
      };
}

/** The error message if the version can never fit the GPU budget, or is blocked by its predecessor. */
function budgetRefusal(
  { records, queue }: Plan,
  id: string,
  service: Service,
): string | undefined {
  const record = records.find((one) => one.id === id);
  const waiting = queue.get(id);
  const refusal = waiting?.isStuck
    ? gpuBudgetError(service, waiting.blockedBy)
    : record && latestAttempt(record).failure;
  return refusal && `${refusal.message} ${refusal.fix}`;
}

/** An edit that starts no new service. */
function reviewInPlace(
  base: Omit<FileReview, "action">,
  record: SubmissionRecord,
  { entries, queue }: Plan,
): FileReview {
  const has = (type: string): boolean =>
    entries.some(({ id, event }) => id === record.id && event.type === type);
  const waiting = queue.get(record.id);
  if (has("resumed")) {
    return { ...base, action: "wake", waiting };
  }
  if (has("scaled")) {
    const { replicas } = latestAttempt(record).submission.serving;
    return { ...base, action: "scale", replicas, waiting };
  }
  return { ...base, action: has("stopped") ? "pause" : "keep" };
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

/** Commits nothing, and reads no weights. Without `idsInHistory`, new ids follow the records alone. */
export async function review(
  proposal: Proposal & Partial<IdHistory>,
  { adapters, lacksHubToken, signal }: ReviewOptions,
): Promise<Review> {
  const stamp = { run: "review", at: new Date().toISOString() };
  const { idsInHistory } = proposal;
  const options = { confirmed: true };
  const planned = idsInHistory
    ? await planWithIds({ ...proposal, idsInHistory }, stamp, options, () =>
        orElse(
          signal,
          () => idsInStore(adapters, signal, BRIEF_LOOKUP_MS),
          () => undefined,
        ),
      )
    : plan(proposal, stamp, options);
  const check = async (path: string): Promise<CheckedFile> => {
    const id = planned.assignments.find(({ file }) => file === path)?.id;
    const record = planned.records.find((one) => one.id === id);
    const step = record && nextStep(record);
    if (record === undefined || step?.stage !== "check") {
      return { path, record };
    }
    try {
      const checked = await performCheck(step.input, adapters, signal);
      assertRival(step.input, rivalsOf(record, planned.records));
      return { path, record, checked };
    } catch (error) {
      signal.throwIfAborted();
      return { path, record, error };
    }
  };
  const results = await pMap(proposal.changedPaths, check, {
    concurrency: PARALLEL_CHECKS,
  });
  const planAfter = (changes: Partial<Checked>): Plan => {
    const events = results.flatMap(({ record, checked }): PendingEvent[] => {
      if (record === undefined || checked === undefined) {
        return [];
      }
      // With `stored: false`, the planner queues the version without reserving GPUs.
      const outcome = checkOutcome({ ...checked, ...changes, stored: false });
      return [
        {
          id: record.id,
          event: { ...endStage("check", stamp.at), ...outcome },
        },
      ];
    });
    return plan(planned, stamp, { events, confirmed: true });
  };
  const after = planAfter({ evaluation: undefined });
  const outlook = { after, withReferences: planAfter({}) };

  const files = await pMap(
    results,
    async ({
      path,
      record,
      checked,
      error,
    }): Promise<FileReview | undefined> => {
      const file = planned.files.find((one) => one.path === path);
      const stops = stopsOf(path, planned);
      const base = {
        file: path,
        id: record?.id,
        stops,
        errors: file?.errors ?? [],
        warnings: file?.warnings ?? [],
      };
      if (
        file === undefined &&
        isMisnamed(path) &&
        (await adapters.openFile(path))
      ) {
        const message =
          "Paddock ignores this file; if it is a submission, end its name with .yaml";
        return {
          ...base,
          action: "ignore",
          warnings: [{ ...FILE_START, message }],
        };
      }
      if (file === undefined) {
        return stops.length > 0 ? { ...base, action: "teardown" } : undefined;
      }
      if (file.blend) {
        return reviewBlend({ ...base, action: "route" }, file, after);
      }
      if (error !== undefined) {
        return reviewError(
          { ...base, action: "refuse" },
          file,
          error,
          lacksHubToken,
        );
      }
      if (record === undefined) {
        return { ...base, action: "refuse" };
      }
      if (checked === undefined) {
        return reviewInPlace(base, record, planned);
      }
      const warnings = [
        ...file.warnings,
        ...checked.preflight.warnings.map((text) =>
          problemAt(file, "quantization", text),
        ),
        ...compact([checked.evaluation?.warning]).map((text) =>
          problemAt(file, "quantization", text),
        ),
        ...compact([skippedLimitsWarning(record, planned)]).map((text) =>
          problemAt(file, "evaluation", text),
        ),
        ...checked.formatterWarnings.map((text) =>
          problemAt(file, "formatter", text),
        ),
      ];
      const { service } = checked.preflight;
      const refusal =
        budgetRefusal(after, record.id, service) ??
        budgetRefusal(outlook.withReferences, record.id, service);
      if (refusal !== undefined) {
        const errors = [problemAt(file, "serving", refusal)];
        return { ...base, action: "refuse", warnings, errors };
      }
      const forecast = await forecastOf(checked, record, proposal, outlook);
      const replaced = after.records
        .filter((one) => one.file === path && one.status === "deployed")
        .map(({ id }) => ({ id, service_stays_for: [] }));
      const action = replaced.length > 0 ? "replace" : "deploy";
      return { ...base, action, stops: replaced, warnings, forecast };
    },
  );
  return {
    files: compact(files),
    unconfirmed: plan(proposal, stamp).unconfirmed,
  };
}
