import { compact } from "es-toolkit";
import * as z from "zod";
import { digestOf } from "#base/digest.ts";
import { type Engine, type Method, engineSchema } from "./engine-options.ts";

export const MODES = ["none", "fp8", "fp8-block", "w4a16", "nvfp4"] as const;
export const GROUP_SIZES = [128, 64, 32] as const;

export type Mode = (typeof MODES)[number];
export type GroupSize = (typeof GROUP_SIZES)[number];

/** Absent for the native engine. */
const engine = engineSchema.optional();
/** Leftovers in the source are left out. Paddock 0.1.0 read them, so its weights of the same commit differ. */
const corrected = z.literal(true).optional();

export const recipeSchema = z.union([
  z.object({
    mode: z.literal("none"),
    engine: z.undefined().optional(),
    corrected,
  }),
  z.object({ mode: z.literal(["fp8", "fp8-block"]), engine, corrected }),
  z.object({
    mode: z.literal("w4a16"),
    group_size: z.literal(GROUP_SIZES),
    /** Absent if the native engine rounds to nearest, and for a Python engine. */
    method: z.literal("balanced").optional(),
    engine,
    corrected,
  }),
  z.object({ mode: z.literal("nvfp4"), engine: engineSchema, corrected }),
]);

/** Everything about a quantization that changes its bytes. */
export type Recipe = z.infer<typeof recipeSchema>;
export type QuantizingRecipe = Exclude<Recipe, { mode: "none" }>;

/** The options that the user gave. `chooseRecipe` fills in the rest from the model. */
export interface QuantizationRequest {
  mode: Mode;
  group_size?: GroupSize;
  method?: Method;
  engine?: Engine;
}

/** Bump an engine's version whenever its output changes for the same source and recipe. */
export const ENGINE_VERSIONS = {
  native: "native-1",
  "llm-compressor": "llmcompressor==0.15.0",
  "auto-round": "auto-round==0.16.1",
};

/** The weights' name: a hash of the source, the recipe and the engine version. */
export function weightsName(
  origin: { commit: string; subfolder?: string },
  recipe: Recipe,
): string {
  const { commit, subfolder } = origin;
  const version = ENGINE_VERSIONS[recipe.engine?.name ?? "native"];
  return digestOf({ commit, subfolder, recipe, engine: version }).slice(0, 32);
}

export function isBalanced(recipe: Recipe): boolean {
  return recipe.mode === "w4a16" && recipe.method === "balanced";
}

export function describeRecipe(recipe: Recipe): string {
  const { mode, engine: tool } = recipe;
  const byTool = tool && `${tool.method} by ${tool.name}`;
  const details =
    mode === "w4a16"
      ? [`group ${recipe.group_size}`, byTool ?? recipe.method ?? "rtn"]
      : [byTool];
  return compact([mode, ...details]).join(", ");
}
