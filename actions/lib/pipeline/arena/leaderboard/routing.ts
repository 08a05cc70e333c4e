// The routing table, which each sync publishes to the store and the gateway reads.

import * as z from "zod";
import { profileSchema } from "#serving/replies/profile.ts";
import { withModelDefaults } from "#spec/submission/defaults.ts";

export { ROUTING_KEY } from "../../record/store-keys.ts";

const routeSchema = profileSchema
  .extend({
    id: z.string(),
    name: z.string(),
    /** Where to load the tokenizer from: an s3:// URL or a folder, and how to reach that store. */
    weights: z.object({
      url: z.string(),
      endpoint: z.string().optional(),
      region: z.string().optional(),
      addressing: z.enum(["path", "virtual-hosted"]).optional(),
    }),
    /** Set for a shared adapter: how many of its service's adapters a gateway may ask at once. */
    slots: z.int().optional(),
    /** Battles from before the model last resumed serving. They do not count against its budget. */
    battles_before: z.int().optional(),
    /** Its service did not answer the last sync, so it is left out of battles. */
    is_down: z.boolean().optional(),
  })
  .transform((route) => ({ ...route, ...withModelDefaults(route) }));

const membersSchema = z.array(z.object({ id: z.string(), weight: z.number() }));

export const routingSchema = z.object({
  /** 2 if a version lacks a token limit, which a gateway that reads only 1 would fill in. */
  format_version: z.literal([1, 2]),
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
        /** Set for a shared adapter whose base is running, and which so answers at once. */
        route: routeSchema.optional(),
      }),
    )
    .optional(),
});

export type Route = z.infer<typeof routeSchema>;
export type Routing = z.infer<typeof routingSchema>;
