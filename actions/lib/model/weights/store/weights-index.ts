import * as z from "zod";
import { recipeSchema } from "../recipe/recipe.ts";

/** Written last. Weights without it are incomplete. */
export const INDEX_FILE = "paddock.json";

/** Written first. It claims a location for one set of weights until their index exists. */
export const STARTED_FILE = ".paddock-started";
export const ATTEMPT_FOLDER = /^attempt-[0-9a-f]{8}$/;

export const storedFileSchema = z.object({
  name: z.string(),
  size: z.int(),
  crc32: z.string(),
  /** Set if merging the adapter left every weight of the shard as it was. */
  is_unchanged: z.literal(true).optional(),
  /** For balanced weights, a digest of the samples of each attention and MLP that is split among shards. */
  samples: z.record(z.string(), z.string()).optional(),
});

export const weightsIndexSchema = z.object({
  format_version: z.literal(1),
  /** Absent if `paddock quantize` read a folder, because hashing the folder would take a second read. */
  name: z.string().optional(),
  origin: z.object({
    model_repo: z.string(),
    subfolder: z.string().optional(),
    commit: z.string().optional(),
  }),
  recipe: recipeSchema,
  /** The subfolder of the winning attempt. Absent if the files are next to the index. */
  folder: z.string().regex(ATTEMPT_FOLDER).optional(),
  files: z.array(storedFileSchema),
});

export type StoredFile = z.infer<typeof storedFileSchema>;
export type WeightsIndex = z.infer<typeof weightsIndexSchema>;

export function isShard(name: string): boolean {
  return name.endsWith(".safetensors");
}
