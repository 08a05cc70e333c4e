import { pick, uniq } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import { templatesOf } from "#model/prompt/presets.ts";
import { TEMPLATE_NAMES } from "#model/prompt/templates.ts";
import {
  normalizeSubfolder,
  parseModelReference,
} from "#model/weights/checkpoint/model-reference.ts";
import type { WrittenFormatter } from "./defaults.ts";
import { fingerprintOf } from "./fingerprint.ts";
import type { SubmissionFields } from "./schema.ts";

/** The fields that both a model and a blend have. */
const SHARED_FIELDS = [
  "developer_uid",
  "model_name",
  "reward_model",
  "stress",
  "active",
  "pinned",
] as const;

type Shared = Pick<SubmissionFields, (typeof SHARED_FIELDS)[number]>;

export interface ModelSubmission
  extends
    Shared,
    Pick<
      SubmissionFields,
      | "subfolder"
      | "base_model"
      | "base_revision"
      | "tokenizer"
      | "thinking"
      | "quantization"
      | "generation_params"
      | "serving"
      | "evaluation"
      | "rollout"
      | "idle_minutes"
    > {
  submission_type: "basic";
  model_repo: string;
  revision: string;
  adapter?: "shared";
  formatter: WrittenFormatter;
}

export interface BlendSubmission extends Shared {
  submission_type: "blend";
  members: NonNullable<SubmissionFields["members"]>;
}

export type Submission = ModelSubmission | BlendSubmission;

export interface Fingerprinted<T extends Submission = Submission> {
  submission: T;
  /** A hash of the fields that affect replies. Files with the same fingerprint are the same version. */
  fingerprint: string;
}

function resolveFormatter(
  given: SubmissionFields["formatter"],
): WrittenFormatter {
  const { preset, truncate_by_message } = given;
  if (preset === "chat_template") {
    return { preset, truncate_by_message };
  }
  return preset || TEMPLATE_NAMES.some((name) => given[name] !== undefined)
    ? { ...templatesOf(preset ?? "pygmalion", given), truncate_by_message }
    : { truncate_by_message };
}

function resolveModel(
  fields: SubmissionFields,
  shared: Shared,
): Fingerprinted<ModelSubmission> | undefined {
  const reference = parseModelReference(fields.model_repo ?? "");
  if (reference === undefined) {
    return undefined;
  }
  const { stopping_words: words } = fields.generation_params;
  const submission: ModelSubmission = {
    submission_type: "basic",
    model_repo: reference.model_repo,
    revision: fields.revision ?? reference.revision ?? "main",
    subfolder: normalizeSubfolder(fields.subfolder) ?? reference.subfolder,
    ...pick(fields, [
      "base_model",
      "base_revision",
      "tokenizer",
      "quantization",
    ]),
    ...(fields.adapter === "shared" && { adapter: "shared" }),
    ...(fields.thinking && { thinking: true }),
    generation_params: {
      ...fields.generation_params,
      ...(words && { stopping_words: uniq(words) }),
    },
    formatter: resolveFormatter(fields.formatter),
    ...pick(fields, ["serving", "evaluation", "rollout", "idle_minutes"]),
    ...shared,
  };
  return { submission, fingerprint: fingerprintOf(submission) };
}

/** Expands URLs and presets, and computes the fingerprint. The result is valid only if `crossCheck` finds no errors. */
export function resolveSubmission(
  fields: SubmissionFields,
): Fingerprinted | undefined {
  const { members, reward_model } = fields;
  const shared = pick(fields, SHARED_FIELDS);
  if (members === undefined) {
    return resolveModel(fields, shared);
  }
  const weights = Object.fromEntries(
    members.map(({ id, name, weight }) => [id ?? `name ${name}`, weight]),
  );
  return {
    submission: { submission_type: "blend", members, ...shared },
    fingerprint: digestOf({ members: weights, reward_model }),
  };
}
