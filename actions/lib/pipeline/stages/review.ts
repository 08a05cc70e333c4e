// Predicts the effect of a merge, by running the planner and the check on the unmerged files.

import { compact } from "es-toolkit";
import pMap from "p-map";
import { FILE_START } from "#base/documents/problem.ts";
import { orElse } from "#base/tolerate.ts";
import { isMisnamed } from "#spec/submission/managed-file.ts";
import { type PendingEvent, type Plan, plan } from "../planner/planner.ts";
import { endStage } from "../record/end-stage.ts";
import {
  type SubmissionRecord,
  isDeployed,
  latestAttempt,
} from "../record/record.ts";
import { nextStep } from "../record/steps.ts";
import type { CheckAdapters } from "./adapters.ts";
import { checkSets } from "./check-evaluation.ts";
import {
  type Checked,
  PARALLEL_CHECKS,
  checkOutcome,
  performCheck,
} from "./check-step.ts";
import {
  type FileReview,
  budgetRefusal,
  problemAt,
  reviewBlend,
  reviewError,
  reviewInPlace,
  sharesOf,
  stopsOf,
} from "./file-review.ts";
import { type Proposal, forecastOf } from "./forecast.ts";
import {
  BRIEF_LOOKUP_MS,
  type IdHistory,
  idsInStore,
  planWithIds,
} from "./known-ids.ts";
import { assertRival, rivalsOf, skippedLimitsWarning } from "./rivals.ts";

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
    if (record === undefined) {
      return { path };
    }
    try {
      const attempt = latestAttempt(record);
      const isChecked = step?.stage === "check" && !step.input.kept;
      // An edit of `evaluation` or of the cases may come without a check of the model, or without its evaluation.
      if (
        !(isChecked && step.input.evaluates) &&
        !record.reason &&
        attempt.submission.evaluation?.mode === "measure"
      ) {
        await checkSets(attempt, adapters);
      }
      const checked = isChecked
        ? await performCheck(step.input, adapters, signal)
        : undefined;
      assertRival(attempt, rivalsOf(record, planned.records));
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
          event: endStage({ stage: "check", at: stamp.at, ...outcome }),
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
        ...sharesOf(path, record, proposal.records, planned),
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
        return reviewInPlace(
          base,
          record,
          proposal.records.find(({ id }) => id === record.id),
          planned,
        );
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
        .filter(
          (one) =>
            one.file === path &&
            isDeployed(one) &&
            one.id !== base.canary?.other_side,
        )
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
