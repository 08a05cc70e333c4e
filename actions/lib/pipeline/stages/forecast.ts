// What a submission will become once it is merged.
import type { Prompt } from "#model/prompt/build-prompt.ts";
import { renderManifest } from "#serving/manifest/render.ts";
import { type Service, costPerHour } from "#serving/manifest/service.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { ineligibleReason } from "../planner/eligibility.ts";
import type { Waiting } from "../planner/gpu-queue.ts";
import type { Plan, RepoState } from "../planner/planner.ts";
import type { Preflight } from "../record/preflight-schema.ts";
import {
  type SubmissionRecord,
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
  prompt: Prompt;
  manifest: string;
  /** That of the version which serves the file now. */
  previous_manifest?: string;
  /** Absent where the store could not be asked. */
  stored?: boolean;
  /** The Hub repo that the weights can be copied from. */
  published?: string;
  /** The versions that have its service already, or come with this merge. */
  shared_with: string[];
  cost_per_hour?: number;
  ineligible_reason?: string;
  waiting?: Waiting;
}

export async function forecastOf(
  { preflight, prompt, stored, published }: Checked,
  record: SubmissionRecord,
  proposal: Proposal,
  after: Plan,
): Promise<Forecast> {
  const { model, weights, service } = preflight;
  const { submission } = latestAttempt(record);
  const incumbent = after.records.find(
    ({ file, status }) => file === record.file && status === "deployed",
  )?.serving?.service;
  const sharers = after.records.filter(
    (one) =>
      one.id !== record.id &&
      (one.serving ?? openAttempt(one))?.service?.name === service.name,
  );
  return {
    submission,
    model,
    weights,
    service,
    prompt,
    manifest: renderManifest(service),
    previous_manifest: incumbent && (await proposal.manifestOf(incumbent)),
    stored,
    published,
    shared_with: sharers.map(({ id }) => id),
    cost_per_hour: costPerHour(service, after.settings),
    ineligible_reason: ineligibleReason(submission, after.settings),
    waiting: after.queue.get(record.id),
  };
}
