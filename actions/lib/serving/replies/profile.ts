// All that decides how a running version is asked. The routing holds it for the gateway.

import * as z from "zod";
import { formatterSchema } from "#model/prompt/build-prompt.ts";
import { templateTraitsSchema } from "#model/prompt/chat-template.ts";
import type { ModelDefaults } from "#model/prompt/model-defaults.ts";
import {
  rewardModelOf,
  rewardModelSchema,
} from "#spec/settings/reward-schema.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { type Params, withModelDefaults } from "#spec/submission/defaults.ts";
import { generationSchema } from "#spec/submission/schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { type Endpoint, endpointSchema } from "../manifest/endpoint.ts";
import { parsersIn } from "../manifest/parsers.ts";
import type { Service } from "../manifest/service.ts";

/** Where a version sets no max_output_tokens, Paddock's own measurements end its replies at these lengths. */
export const MEASURED_TOKENS = { timed: 128, judged: 512, cases: 2048 };

export const profileSchema = z.object({
  endpoint: endpointSchema,
  formatter: formatterSchema,
  thinking: z.boolean().optional(),
  generation_params: generationSchema,
  /** The most tokens that the service takes, prompt and reply together. */
  context_tokens: z.int().optional(),
  /** Those of the running service. */
  tool_parser: z.string().optional(),
  reasoning_parser: z.string().optional(),
  /** Absent if no check has looked at the model's template. */
  template: templateTraitsSchema.optional(),
  /** Absent if paddock.yaml does not define the reward model that the submission names. */
  reward: rewardModelSchema.optional(),
});

export interface Profile extends z.infer<typeof profileSchema> {
  generation_params: Params;
}

export interface Served {
  submission: ModelSubmission;
  model_defaults?: ModelDefaults;
  endpoint: Endpoint;
  service: Partial<Pick<Service, "context_tokens" | "vllm_args">>;
}

export function profileOf(
  { submission, model_defaults, endpoint, service }: Served,
  settings: Settings,
): Profile {
  return {
    endpoint,
    thinking: submission.thinking,
    ...withModelDefaults(submission, model_defaults),
    context_tokens: service.context_tokens,
    ...(endpoint.engine === "vllm" && parsersIn(service.vllm_args ?? [])),
    template: model_defaults?.template,
    reward: rewardModelOf(settings.reward_models, submission.reward_model),
  };
}

export function hasOwnTemplate({
  formatter,
}: Pick<Profile, "formatter">): boolean {
  return "preset" in formatter;
}
