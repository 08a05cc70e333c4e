import { z } from "zod";
import { recipeSchema } from "#model/weights/recipe/recipe.ts";
import { serviceSchema } from "#serving/manifest/service.ts";

/** The model, weights and service of a submission, as worked out from the model's headers. */
export const preflightSchema = z.object({
  model: z.object({
    /** The Hub commit, or the content hash of a local folder. */
    commit: z.string(),
    architecture: z.string(),
    parameters: z.int(),
    bytes: z.int(),
    prior_quantization: z.string().optional(),
  }),
  weights: z.object({ name: z.string(), recipe: recipeSchema, bytes: z.int() }),
  service: serviceSchema,
  warnings: z.array(z.string()),
});

export type Preflight = z.infer<typeof preflightSchema>;
