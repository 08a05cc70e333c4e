import { z } from "zod";
import { recipeSchema } from "#model/weights/recipe/recipe.ts";
import { serviceSchema } from "#serving/manifest/service.ts";

/** The model, weights and service of a submission, as worked out from the model's headers. */
export const preflightSchema = z.object({
  model: z.object({
    /** The Hub commit, or a hash of a folder or a bucket's objects. Those of a base and a tokenizer are joined to it. */
    commit: z.string(),
    /** An adapter's base. */
    base: z.string().optional(),
    architecture: z.string(),
    parameters: z.int(),
    bytes: z.int(),
    prior_quantization: z.string().optional(),
  }),
  weights: z.object({ name: z.string(), recipe: recipeSchema, bytes: z.int() }),
  /** Set for a shared adapter. `weights` are then its base's. */
  adapter: z
    .object({ name: z.string(), bytes: z.int(), rank: z.int() })
    .optional(),
  service: serviceSchema,
  warnings: z.array(z.string()),
});

export type Preflight = z.infer<typeof preflightSchema>;
