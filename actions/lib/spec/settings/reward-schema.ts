import * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { PRESET_NAMES } from "#model/prompt/presets.ts";
import { httpUrl, servedModelName } from "./cluster-schema.ts";

const template = z
  .string("text in double quotes")
  .optional()
  .describe("Replaces the preset's.");

export const rewardModelSchema = field.mapping(
  {
    url: httpUrl.describe("A vLLM server that has /classify."),
    model: servedModelName,
    formatter: field
      .mapping(
        {
          preset: field
            .choice(PRESET_NAMES)
            .default("pygmalion")
            .describe("Supplies the templates that are not given."),
          memory_template: template,
          prompt_template: template,
          bot_template: template,
          user_template: template,
          response_template: template,
        },
        { shorthand: "preset" },
      )
      .prefault({})
      .describe("Writes the conversation, which each candidate then follows."),
    max_input_tokens: field.positiveInteger
      .default(512)
      .describe("The server cuts longer input from the left."),
    timeout_s: field.positiveNumber
      .default(5)
      .describe("After this, the first candidate is used."),
  },
  { shorthand: "url" },
);

export type RewardModel = z.infer<typeof rewardModelSchema>;

export function rewardModelOf(
  models: Record<string, RewardModel>,
  name: string,
): RewardModel | undefined {
  return Object.hasOwn(models, name) ? models[name] : undefined;
}
