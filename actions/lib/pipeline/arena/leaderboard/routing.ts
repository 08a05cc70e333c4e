// What each sync publishes to the store, and the gateway follows.

import * as z from "zod";
import { formatterSchema } from "#model/prompt/build-prompt.ts";
import { endpointSchema } from "#serving/manifest/endpoint.ts";
import { rewardModelSchema } from "#spec/settings/reward-schema.ts";
import { generationSchema } from "#spec/submission/schema.ts";

export const ROUTING_KEY = "arena/routing.json";

const routeSchema = z.object({
  id: z.string(),
  name: z.string(),
  endpoint: endpointSchema,
  /** Where its tokenizer is: an s3:// URL or a folder, and how to reach that store. */
  weights: z.object({
    url: z.string(),
    endpoint: z.string().optional(),
    region: z.string().optional(),
  }),
  formatter: formatterSchema,
  generation_params: generationSchema,
  reward: rewardModelSchema.optional(),
  /** Its battles that do not count against the budget. */
  battles_before: z.int().optional(),
});

export const routingSchema = z.object({
  format_version: z.literal(1),
  /** The battles that each model is to have. */
  battle_budget: z.int(),
  /** Those that are deployed. */
  models: z.array(routeSchema),
  /** Every member is among the models. */
  blends: z.array(
    z.object({
      id: z.string(),
      name: z.string(),
      members: z.array(z.object({ id: z.string(), weight: z.number() })),
    }),
  ),
});

export type Route = z.infer<typeof routeSchema>;
export type Routing = z.infer<typeof routingSchema>;
