import { omitBy, pick, uniq } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import type { Formatter } from "#model/prompt/build-prompt.ts";
import { templatesOf } from "#model/prompt/presets.ts";
import {
  normalizeSubfolder,
  parseModelReference,
} from "#model/weights/checkpoint/model-reference.ts";
import {
  THINKING_TOKENS,
  generationSchema,
  type SubmissionFields,
} from "./schema.ts";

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
      | "idle_minutes"
    > {
  submission_type: "basic";
  model_repo: string;
  revision: string;
  formatter: Formatter;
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

function resolveFormatter(given: SubmissionFields["formatter"]): Formatter {
  const { preset = "pygmalion", truncate_by_message } = given;
  if (preset === "chat_template") {
    return { preset, truncate_by_message };
  }
  return { ...templatesOf(preset, given), truncate_by_message };
}

/** Omits values that equal their defaults, so that adding a field to the schema changes no fingerprint. */
function withoutDefaults(
  values: Record<string, unknown>,
  defaults: Record<string, unknown>,
): object {
  return omitBy(
    values,
    (value, key) => JSON.stringify(value) === JSON.stringify(defaults[key]),
  );
}

function resolveModel(
  fields: SubmissionFields,
  shared: Shared,
): Fingerprinted<ModelSubmission> | undefined {
  const reference = parseModelReference(fields.model_repo ?? "");
  if (reference === undefined) {
    return undefined;
  }
  const model = {
    model_repo: reference.model_repo,
    revision: fields.revision ?? reference.revision ?? "main",
    subfolder: normalizeSubfolder(fields.subfolder) ?? reference.subfolder,
    ...pick(fields, ["base_model", "base_revision", "tokenizer"]),
  };
  const { quantization, serving } = fields;
  const stopping_words = uniq(fields.generation_params.stopping_words);
  const generation_params = { ...fields.generation_params, stopping_words };
  const formatter = resolveFormatter(fields.formatter);
  const thinking = fields.thinking ? { thinking: true } : {};
  return {
    submission: {
      submission_type: "basic",
      ...model,
      quantization,
      ...thinking,
      generation_params,
      formatter,
      serving,
      ...pick(fields, ["evaluation", "idle_minutes"]),
      ...shared,
    },
    fingerprint: digestOf({
      ...model,
      ...thinking,
      quantization: withoutDefaults(quantization, { engine: "native" }),
      generation_params: withoutDefaults(
        { ...generation_params, stopping_words: stopping_words.toSorted() },
        generationSchema.parse({
          repetition_penalty: 1,
          max_thinking_tokens: THINKING_TOKENS,
        }),
      ),
      formatter: withoutDefaults(
        formatter,
        resolveFormatter({ truncate_by_message: false }),
      ),
      reward_model: shared.reward_model,
    }),
  };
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
    members.map(({ id, weight }) => [id, weight]),
  );
  return {
    submission: { submission_type: "blend", members, ...shared },
    fingerprint: digestOf({ members: weights, reward_model }),
  };
}
