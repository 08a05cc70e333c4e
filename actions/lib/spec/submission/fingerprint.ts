// Stored versions are found by their fingerprints, so what is hashed here must never change.

import { isEqual, omitBy, pick } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import type { Json } from "#base/documents/parse-json.ts";
import { PRESETS } from "#model/prompt/presets.ts";
import {
  type ModelReference,
  referenceOf,
} from "#model/weights/checkpoint/model-reference.ts";
import {
  FORMER_DEFAULTS,
  type Written,
  withModelDefaults,
} from "./defaults.ts";
import { type SubmissionFields, THINKING_TOKENS } from "./schema.ts";

type Hashed = ModelReference &
  Written &
  Pick<
    SubmissionFields,
    "adapter" | "thinking" | "quantization" | "reward_model"
  >;

function without(values: Json, omitted: Json): object {
  return omitBy(values, (value, key) => isEqual(value, omitted[key]));
}

/** A hash of the file alone. A value that is left to the model is hashed as null. */
export function fingerprintOf(submission: Hashed): string {
  const { generation_params: written } = submission;
  const { formatter, generation_params: all } = withModelDefaults(submission);
  const isOwn = "preset" in formatter;
  const stops = isOwn ? written.stopping_words : all.stopping_words;
  const params = {
    temperature: null,
    top_p: null,
    min_p: null,
    top_k: null,
    repetition_penalty: isOwn ? null : 1,
    max_input_tokens: null,
    max_output_tokens: null,
    ...written,
    best_of: all.best_of,
    stopping_words: stops?.toSorted() ?? null,
  };
  return digestOf({
    ...referenceOf(submission),
    ...pick(submission, ["adapter", "thinking", "reward_model"]),
    quantization: without(submission.quantization, { engine: "native" }),
    generation_params: without(params, {
      ...FORMER_DEFAULTS,
      presence_penalty: 0,
      frequency_penalty: 0,
      repetition_penalty: 1,
      max_thinking_tokens: written.max_output_tokens && THINKING_TOKENS,
    }),
    formatter: without(formatter, {
      ...PRESETS.pygmalion,
      truncate_by_message: false,
    }),
  });
}
