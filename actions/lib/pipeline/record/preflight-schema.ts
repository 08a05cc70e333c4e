import { z } from "zod";
import { recipeSchema } from "#model/weights/recipe/recipe.ts";
import { serviceSchema } from "#serving/manifest/service.ts";

/** What a submission will become, as far as the model's headers tell. */
export const preflightSchema = z.object({
  model: z.object({
    /** For a folder, the hash of its content. */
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
