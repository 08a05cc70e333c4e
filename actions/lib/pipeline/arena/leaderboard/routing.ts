// The routing table, which each sync publishes to the store and the gateway reads.

import * as z from "zod";
import { profileSchema } from "#serving/replies/profile.ts";
import { keysSchema } from "#spec/settings/key-schema.ts";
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
    /** Set if it may have several pods. */
    replicas: z
      .object({
        service: z.string(),
        max: z.int(),
        /** Set for a range. */
        min: z.int().optional(),
        /** Set in the gateway's own cluster. Its host name resolves to each pod that is ready. */
        url: z.string().optional(),
      })
      .optional(),
    /** Its share of the hourly price of one replica. */
    cost_per_hour: z.number().optional(),
    /** Battles from before the model last resumed serving. They do not count against its budget. */
    battles_before: z.int().optional(),
    /** Its service did not answer the last sync, so it is left out of battles. */
    is_down: z.boolean().optional(),
  })
  .transform((route) => ({ ...route, ...withModelDefaults(route) }));

const membersSchema = z.array(z.object({ id: z.string(), weight: z.number() }));

export const routingSchema = z.object({
  /** 2 if there is a key or a range, or a version lacks a token limit. A gateway that reads only 1 would misread those. */
  format_version: z.literal([1, 2]),
  /** The number of battles that each model should get. */
  battle_budget: z.int(),
  keys: keysSchema.optional(),
  /** The open requests that the gateways report for a service at least, because Paddock itself needs its pods. */
  least_demand: z.record(z.string(), z.int()).optional(),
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
