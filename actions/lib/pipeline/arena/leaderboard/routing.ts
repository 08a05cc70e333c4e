// The routing table, which each sync publishes to the store and the gateway reads.

import * as z from "zod";
import { formatterSchema } from "#model/prompt/build-prompt.ts";
import { endpointSchema } from "#serving/manifest/endpoint.ts";
import { rewardModelSchema } from "#spec/settings/reward-schema.ts";
import { generationSchema } from "#spec/submission/schema.ts";

export { ROUTING_KEY } from "../../record/store-keys.ts";

const routeSchema = z.object({
  id: z.string(),
  name: z.string(),
  endpoint: endpointSchema,
  /** Where to load the tokenizer from: an s3:// URL or a folder, and how to reach that store. */
  weights: z.object({
    url: z.string(),
    endpoint: z.string().optional(),
    region: z.string().optional(),
    addressing: z.enum(["path", "virtual-hosted"]).optional(),
  }),
  formatter: formatterSchema,
  thinking: z.boolean().optional(),
  generation_params: generationSchema,
  /** The most tokens that the service takes, prompt and reply together. */
  context_tokens: z.int().optional(),
  reward: rewardModelSchema.optional(),
  /** Battles from before the model last resumed serving. They do not count against its budget. */
  battles_before: z.int().optional(),
  /** Its service did not answer the last sync, so it is left out of battles. */
  is_down: z.boolean().optional(),
});

const membersSchema = z.array(z.object({ id: z.string(), weight: z.number() }));

export const routingSchema = z.object({
  format_version: z.literal(1),
  /** The number of battles that each model should get. */
  battle_budget: z.int(),
  /** The deployed versions. */
  models: z.array(routeSchema),
  /** Every member of a blend is listed in `models`. */
  blends: z.array(
    z.object({
      id: z.string(),
      name: z.string(),
      members: membersSchema,
    }),
  ),
  /** Each submission file's name, its version or blend, and the deployed versions that answer for it. Both are empty until one has passed. */
  names: z
    .array(
      z.object({ name: z.string(), id: z.string(), members: membersSchema }),
    )
    .optional(),
  /** The versions that are idle, or are waking and have no `since`. */
  idle: z
    .array(
      z.object({
        id: z.string(),
        name: z.string(),
        model_name: z.string().optional(),
        since: z.string().optional(),
      }),
    )
    .optional(),
});

export type Route = z.infer<typeof routeSchema>;
export type Routing = z.infer<typeof routingSchema>;
