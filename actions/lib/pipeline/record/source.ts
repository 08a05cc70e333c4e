import { z } from "zod";
import { serviceSchema } from "#serving/manifest/service.ts";
import { preflightSchema } from "./preflight-schema.ts";

/** The unquantized weights that an attempt is compared with, by their name and the digest of the texts. */
export const sourceSchema = z.object({
  weights: z.string(),
  texts: z.string(),
  /** Set while the attempt waits for a reference to measure them. */
  needs: z
    .object({
      weights: preflightSchema.shape.weights,
      service: serviceSchema,
      weights_reused: z.boolean(),
      /** The store has answered that it lacks the measurement, whatever the records say. */
      is_missing: z.boolean(),
    })
    .optional(),
  /** How long that reference took. */
  seconds: z.number().optional(),
  /** Why that reference failed. */
  failure: z.string().optional(),
});

export type Source = z.infer<typeof sourceSchema>;
