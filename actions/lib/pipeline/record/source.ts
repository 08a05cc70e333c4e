import { z } from "zod";
import { modelDefaultsSchema } from "#model/prompt/model-defaults.ts";
import { serviceSchema } from "#serving/manifest/service.ts";
import { preflightSchema } from "./preflight-schema.ts";

/** The source or the base that an attempt is compared with: the name of its weights, and digests of how it is served and what it is asked. */
export const sourceSchema = z.object({
  weights: z.string(),
  setup: z.string().optional(),
  texts: z.string(),
  prompting: z.string().optional(),
  cases: z.string().optional(),
  /** Set while the attempt waits for a reference to measure them. */
  needs: z
    .object({
      weights: preflightSchema.shape.weights,
      service: serviceSchema,
      model_defaults: modelDefaultsSchema.optional(),
      base: z
        .object({
          reference: z.object({
            model_repo: z.string(),
            subfolder: z.string().optional(),
          }),
          model: preflightSchema.shape.model,
        })
        .optional(),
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
