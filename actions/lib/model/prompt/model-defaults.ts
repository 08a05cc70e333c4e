// What a model's own files say about how to prompt it and sample from it.

import { omitBy, isUndefined } from "es-toolkit";
import * as z from "zod";
import { type ModelFiles, readJson } from "../weights/checkpoint/source.ts";
import { templateTraitsSchema, traitsOf, turnEndOf } from "./chat-template.ts";
import type { ModelTokenizer } from "./tokenizer.ts";

/** A value that vLLM would refuse counts as absent. */
const samplingSchema = z.object({
  temperature: z.number().min(0).max(2).optional().catch(undefined),
  top_p: z.number().gt(0).max(1).optional().catch(undefined),
  top_k: z.int().min(-1).optional().catch(undefined),
  min_p: z.number().min(0).max(1).optional().catch(undefined),
  repetition_penalty: z.number().gt(0).max(2).optional().catch(undefined),
});

const configSchema = samplingSchema.extend({
  eos_token_id: z.union([z.int(), z.array(z.int())]).catch([]),
});

export const modelDefaultsSchema = z.object({
  /** From generation_config.json. */
  sampling: samplingSchema,
  /** Absent if the model has no chat template. */
  template: templateTraitsSchema.optional(),
});

export type ModelDefaults = z.infer<typeof modelDefaultsSchema>;

/** `missedTurnEnd` is the token that ends a turn in the model's template, if an engine would not stop at it. */
export async function readModelDefaults(
  source: ModelFiles,
  tokenizer: ModelTokenizer,
): Promise<{ defaults: ModelDefaults; missedTurnEnd: string | undefined }> {
  const { eos_token_id = [], ...sampling } =
    (await readJson(source, "generation_config.json", configSchema)) ?? {};
  const ends = [eos_token_id].flat().map((id) => tokenizer.tokenOf(id));
  const turnEnd = turnEndOf(tokenizer);
  const template = traitsOf(tokenizer);
  // In gpt-oss's template, earlier turns end with the token that also closes its thinking.
  const isMissed =
    ![...ends, tokenizer.specialTokens["eos_token"]].includes(turnEnd) &&
    tokenizer.idOf("<|channel|>") === undefined;
  return {
    defaults: { sampling: omitBy(sampling, isUndefined), template },
    missedTurnEnd: isMissed ? turnEnd : undefined,
  };
}
