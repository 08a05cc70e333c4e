// The checkpoint format that vLLM and transformers read.

import { partition, uniq } from "es-toolkit";
import { DTYPE_BYTES } from "../checkpoint/dtypes.ts";
import type { TensorSpec } from "../checkpoint/safetensors.ts";
import { moduleOf, placeOf, towerOf } from "../checkpoint/tensor-names.ts";
import { type Format, formatOf, tileOf } from "./formats.ts";
import type { QuantizingRecipe } from "./recipe.ts";

/** A word of zero points holds those of this many rows. */
export const ZERO_POINT_ROWS = 8;

export interface CompressedTensors {
  codes: TensorSpec;
  scales: TensorSpec;
  zeroPoints?: TensorSpec;
  /** The matrix's shape before packing. */
  shape?: TensorSpec;
}

/** The tensors that replace a projection's weight after quantizing, but for NVFP4's two scalars. */
export function compressedFormOf(
  { name, dtype, shape: [rows = 0, columns = 0] }: TensorSpec,
  recipe: QuantizingRecipe,
): CompressedTensors {
  const { codes, scaleDtype = dtype, hasZeroPoints } = formatOf(recipe);
  const tile = tileOf(recipe, columns);
  const tiles = Math.ceil(columns / tile.columns);
  const words = (columns * codes.bits) / 8 / DTYPE_BYTES[codes.dtype];
  const form: CompressedTensors = {
    codes: {
      name: name + codes.suffix,
      dtype: codes.dtype,
      shape: [rows, words],
    },
    scales: {
      name: `${name}_scale`,
      dtype: scaleDtype,
      shape: [Math.ceil(rows / tile.rows), tiles],
    },
  };
  if (hasZeroPoints) {
    const shape = [Math.ceil(rows / ZERO_POINT_ROWS), tiles];
    form.zeroPoints = { name: `${name}_zero_point`, dtype: "I32", shape };
  }
  if (codes.dtype === "I32") {
    form.shape = { name: `${name}_shape`, dtype: "I64", shape: [2] };
  }
  return form;
}

const EMBEDDING = /(embed_tokens|embedding|embeddings)\.weight$/;

/**
 * The Linear modules that stay unquantized. Engines rename the modules of a multimodal
 * model, and those under `backbone`, as they load them, so those are also matched by a pattern.
 */
function ignoredModules(copied: readonly TensorSpec[]): string[] {
  const linears = copied
    .filter(({ name, shape }) => shape.length === 2 && name.endsWith(".weight"))
    .filter(({ name }) => !EMBEDDING.test(name))
    .map(({ name }) => moduleOf(name));
  const [inTowers, others] = partition(
    linears,
    (name) => towerOf(name) !== undefined,
  );
  const patterns =
    inTowers.length > 0 || others.some((name) => name.startsWith("backbone."))
      ? [
          ...[...inTowers.map(towerOf), "lm_head"].map(
            (part) => `re:.*${part}.*`,
          ),
          ...others
            .flatMap((name) => placeOf(name)?.name ?? [])
            .map((name) => `re:.*\\.${name.replaceAll(".", "\\.")}$`),
        ]
      : [];
  // A tied lm_head has no tensor of its own, but engines still load it as a Linear.
  return uniq(["lm_head", ...linears, ...patterns]).toSorted();
}

/** Engines cannot quantize activations in groups if a projection's last tile is narrower than the rest. */
export function hasPartialTile(
  projections: readonly TensorSpec[],
  { tile }: Format,
): boolean {
  return projections.some(
    ({ shape: [, columns = 0] }) =>
      Number.isFinite(tile.columns) && columns % tile.columns !== 0,
  );
}

/**
 * Adds `quantization_config` to the text of a config.json. The rest stays as it was written:
 * a round trip through JavaScript would turn 1.0 into 1, which strict configs refuse.
 */
export function quantizedConfig(
  configText: string,
  recipe: QuantizingRecipe,
  {
    projections,
    copied,
  }: Record<"projections" | "copied", readonly TensorSpec[]>,
): string {
  const format = formatOf(recipe);
  const quantization_config = {
    quant_method: "compressed-tensors",
    format: format.name,
    quantization_status: "compressed",
    ignore: ignoredModules(copied),
    config_groups: {
      group_0: {
        targets: ["Linear"],
        ...format.scheme,
        ...(hasPartialTile(projections, format) && { input_activations: null }),
      },
    },
  };
  const withoutClosingBrace = configText.trimEnd().slice(0, -1).trimEnd();
  const withoutOpeningBrace = JSON.stringify(
    { quantization_config },
    null,
    2,
  ).slice(1);
  return `${withoutClosingBrace},${withoutOpeningBrace}\n`;
}
