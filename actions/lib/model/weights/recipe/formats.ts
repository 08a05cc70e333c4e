// How each mode stores a matrix, in the compressed-tensors format.

import type { Dtype } from "../checkpoint/dtypes.ts";
import type { QuantizingRecipe } from "./recipe.ts";

export const BLOCK_SIZE = 128;
export const NVFP4_GROUP_SIZE = 16;

export interface Format {
  /** The end of a published repo's name. */
  hubSuffix: string;
  /** Its names in config.json, and among llm-compressor's presets. */
  name: string;
  preset: string;
  /** The rectangle of a matrix that shares one scale. */
  tile: { rows: number; columns: number };
  /** The tensor of quantized values: the end of its name, its dtype, and the bits of a value. */
  codes: { suffix: string; dtype: Dtype; bits: 4 | 8 };
  /** Default: the source's. */
  scaleDtype?: Dtype;
  hasZeroPoints?: boolean;
  /** For config.json. Absent if only a Python engine writes the format. */
  scheme?: { weights: object; input_activations: object | null };
}

const FP8 = {
  name: "float-quantized",
  codes: { suffix: "", dtype: "F8_E4M3", bits: 8 },
} as const;
const FP8_WEIGHTS = {
  num_bits: 8,
  type: "float",
  symmetric: true,
  dynamic: false,
};
const FP8_ACTIVATIONS = { ...FP8_WEIGHTS, dynamic: true };

function describeFormat(recipe: QuantizingRecipe): Format {
  switch (recipe.mode) {
    case "fp8":
      return {
        ...FP8,
        hubSuffix: "FP8",
        preset: "FP8_DYNAMIC",
        tile: { rows: 1, columns: Infinity },
        scheme: {
          weights: { ...FP8_WEIGHTS, strategy: "channel" },
          input_activations: { ...FP8_ACTIVATIONS, strategy: "token" },
        },
      };
    case "fp8-block":
      return {
        ...FP8,
        hubSuffix: "FP8-Block",
        preset: "FP8_BLOCK",
        tile: { rows: BLOCK_SIZE, columns: BLOCK_SIZE },
        scheme: {
          weights: {
            ...FP8_WEIGHTS,
            strategy: "block",
            block_structure: [BLOCK_SIZE, BLOCK_SIZE],
          },
          input_activations: {
            ...FP8_ACTIVATIONS,
            strategy: "group",
            group_size: BLOCK_SIZE,
          },
        },
      };
    case "w4a16": {
      const { group_size, method, engine } = recipe;
      const hasZeroPoints = method === "balanced" || engine?.zero_points;
      return {
        hubSuffix: method ? "W4A16-Balanced" : "W4A16",
        name: "pack-quantized",
        preset: hasZeroPoints ? "W4A16_ASYM" : "W4A16",
        tile: { rows: 1, columns: group_size },
        codes: { suffix: "_packed", dtype: "I32", bits: 4 },
        hasZeroPoints,
        scheme: {
          weights: {
            num_bits: 4,
            type: "int",
            symmetric: !hasZeroPoints,
            dynamic: false,
            strategy: "group",
            group_size,
          },
          input_activations: null,
        },
      };
    }
    case "nvfp4": {
      const preset = recipe.engine.calibration ? "NVFP4" : "NVFP4A16";
      return {
        hubSuffix: preset,
        name: "nvfp4-pack-quantized",
        preset,
        tile: { rows: 1, columns: NVFP4_GROUP_SIZE },
        codes: { suffix: "_packed", dtype: "U8", bits: 4 },
        scaleDtype: "F8_E4M3",
      };
    }
  }
}

/** A plan asks for the format several times for each of up to 200,000 matrices. */
const known = new WeakMap<QuantizingRecipe, Format>();

export function formatOf(recipe: QuantizingRecipe): Format {
  const format = known.get(recipe) ?? describeFormat(recipe);
  known.set(recipe, format);
  return format;
}

export function tileOf(
  recipe: QuantizingRecipe,
  columns: number,
): Format["tile"] {
  const { tile } = formatOf(recipe);
  return { ...tile, columns: Math.min(tile.columns, columns) };
}
