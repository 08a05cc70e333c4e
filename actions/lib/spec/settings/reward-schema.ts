import * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { PRESET_NAMES } from "#model/prompt/presets.ts";
import { httpUrl, servedModelName } from "./cluster-schema.ts";

const template = z
  .string("text in double quotes")
  .optional()
  .describe("Overrides the preset's template of this name.");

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
            .describe("Supplies any templates that you omit."),
          memory_template: template,
          prompt_template: template,
          bot_template: template,
          user_template: template,
          response_template: template,
        },
        { shorthand: "preset" },
      )
      .prefault({})
      .describe("Formats the conversation. Each candidate is appended to it."),
    max_input_tokens: field.positiveInteger
      .default(512)
      .describe("The server truncates longer input from the left."),
    timeout_s: field.positiveNumber
      .default(5)
      .describe("After this timeout, the first candidate is used."),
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
