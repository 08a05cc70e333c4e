// What a submission will become once it is merged.
import type { Prompt } from "#model/prompt/build-prompt.ts";
import type { ModelDefaults } from "#model/prompt/model-defaults.ts";
import { type Service, costPerHour } from "#serving/manifest/service.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { ineligibleReason } from "../planner/eligibility.ts";
import { changedDefaults } from "../planner/former-defaults.ts";
import type { Waiting } from "../planner/gpu-queue.ts";
import type { Plan, RepoState } from "../planner/planner.ts";
import type { Preflight } from "../record/preflight-schema.ts";
import {
  type SubmissionRecord,
  hasFormerDefaults,
  isDeployed,
  latestAttempt,
  openAttempt,
} from "../record/record.ts";
import type { Checked } from "./check-step.ts";

export interface Proposal extends RepoState {
  changedPaths: readonly string[];
  manifestOf: (service: Service) => Promise<string>;
}

export interface Forecast extends Omit<Preflight, "warnings"> {
  submission: ModelSubmission;
  model_defaults: ModelDefaults;
  /** Absent if only the engine can render the model's template. */
  prompt?: Prompt;
  /** The values that change because the version that this one replaces has the former defaults. */
  changed_defaults: string[];
  manifest: string;
  /** The manifest of the version that serves the file now. */
  previous_manifest?: string;
  /** Whether the weights are already stored. Absent if the store could not be queried. */
  stored?: boolean;
  /** The Hub repo that the weights can be copied from. */
  published?: string;
  /** The other versions on the same service, including those that this merge starts. */
  shared_with: string[];
  cost_per_hour?: number;
  ineligible_reason?: string;
  waiting?: Waiting;
  /** What `against: source` costs. No GPUs if the source is already measured. */
  source?: {
    gpus: number;
    upload_bytes: number;
    cost_per_hour?: number;
    failure?: string;
  };
}

/** The plans after the checks: one as if no version waited for a reference, and one with the references. */
export interface Outlook {
  after: Plan;
  withReferences: Plan;
}

function sourceForecast(
  id: string,
  { records, settings }: Plan,
): Forecast["source"] {
  const record = records.find((one) => one.id === id);
  const source = record && latestAttempt(record).source;
  const { service, weights, weights_reused } = source?.needs ?? {};
  return (
    source && {
      gpus: service?.gpus ?? 0,
      upload_bytes: weights_reused ? 0 : (weights?.bytes ?? 0),
      cost_per_hour: service && costPerHour(service, settings),
      failure: source.failure,
    }
  );
}

export async function forecastOf(
  { preflight, model_defaults, prompt, stored, published }: Checked,
  record: SubmissionRecord,
  proposal: Proposal,
  { after, withReferences }: Outlook,
): Promise<Forecast> {
  const { model, weights, adapter, service } = preflight;
  const { submission } = latestAttempt(record);
  const incumbent = after.records.find(
    (other) => other.file === record.file && isDeployed(other),
  )?.main.service;
  const sharedWith = after.records.filter(
    (other) =>
      other.id !== record.id &&
      (isDeployed(other) ? other.main : openAttempt(other))?.service?.name ===
        service.name,
  );
  const replacesFormer =
    !hasFormerDefaults(record) &&
    proposal.records.some(
      (other) =>
        other.file === record.file &&
        other.wish !== "gone" &&
        hasFormerDefaults(other),
    );
  return {
    submission,
    model_defaults,
    changed_defaults: replacesFormer
      ? changedDefaults(submission, model_defaults)
      : [],
    model,
    weights,
    adapter,
    service,
    prompt,
    manifest: await proposal.manifestOf(service),
    previous_manifest: incumbent && (await proposal.manifestOf(incumbent)),
    stored,
    published,
    shared_with: sharedWith.map(({ id }) => id),
    cost_per_hour: costPerHour(service, after.settings),
    ineligible_reason: ineligibleReason(submission, after.settings),
    waiting: after.queue.get(record.id),
    source: sourceForecast(record.id, withReferences),
  };
}
