import { InputError } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import {
  isExpert,
  isSplitByColumns,
  projectionTest,
  unfuseExperts,
} from "../checkpoint/architectures.ts";
import { type Checkpoint, tensorsOf } from "../checkpoint/checkpoint.ts";
import { dimensionsOf } from "../checkpoint/model-config.ts";
import type { TensorSpec } from "../checkpoint/safetensors.ts";
import { checkpointWarnings } from "../checkpoint/warnings.ts";
import { hasPartialBlockColumn } from "./compressed-tensors.ts";
import {
  BLOCK_SIZE,
  GROUP_SIZES,
  type QuantizationRequest,
  type Recipe,
} from "./recipe.ts";

/** How a model is dealt out to GPUs. */
export interface Sharing {
  gpus: number;
  /** Expert parallelism gives each GPU whole experts. */
  keepsExpertsWhole?: boolean;
}

export interface RecipeChoice {
  recipe: Recipe;
  warnings: string[];
}

function projectionsOf(
  checkpoint: Checkpoint,
  { engine }: QuantizationRequest,
): TensorSpec[] {
  const projections = tensorsOf(checkpoint)
    .flatMap(unfuseExperts)
    .filter(projectionTest(checkpoint, engine !== undefined));
  if (projections.length === 0) {
    throw new InputError(
      `${checkpoint.name} has no tensor with the name of a projection.`,
      {
        fix: "Check that config.json belongs to these weights, and save them with save_pretrained().",
      },
    );
  }
  return projections;
}

/** The rows and columns that each GPU holds. Keys and values are repeated, not cut finer. */
function shareOf(
  tensor: TensorSpec,
  sharing: Sharing,
): { rows: number; columns: number } {
  const [rows = 0, columns = 0] = tensor.shape;
  const gpus =
    sharing.keepsExpertsWhole && isExpert(tensor.name) ? 1 : sharing.gpus;
  if (isSplitByColumns(tensor.name)) {
    return { rows, columns: columns / gpus };
  }
  return {
    rows: /\.[kv]_proj\./.test(tensor.name) ? rows : rows / gpus,
    columns,
  };
}

function describeShape(tensor: TensorSpec, { gpus }: Sharing): string {
  const over = gpus > 1 ? ` over ${plural(gpus, "GPU")}` : "";
  return `${tensor.name} (shape [${tensor.shape.join(", ")}])${over}`;
}

function chooseGroup(
  projections: readonly TensorSpec[],
  request: QuantizationRequest,
  sharing: Sharing,
): RecipeChoice {
  const misfitOf = (size: number): TensorSpec | undefined =>
    projections.find((tensor) => shareOf(tensor, sharing).columns % size !== 0);
  const largest = GROUP_SIZES.find((size) => misfitOf(size) === undefined);
  const size = request.group_size ?? largest ?? 32;
  const misfit = misfitOf(size);
  if (misfit !== undefined) {
    throw new InputError(
      `Groups of ${size} do not divide the columns of ${describeShape(misfit, sharing)}.`,
      {
        fix: largest ? `Use the group size ${largest}.` : "Use the mode fp8.",
        field: "quantization.group_size",
      },
    );
  }
  const awkward = projections.find((tensor) => {
    const { rows, columns } = shareOf(tensor, sharing);
    const isExpertOutput =
      isExpert(tensor.name) && isSplitByColumns(tensor.name);
    return (
      rows % 64 !== 0 ||
      columns % (isExpertOutput ? Math.max(64, size) : 128) !== 0
    );
  });
  return {
    recipe: { mode: "w4a16", group_size: size },
    warnings: awkward
      ? [
          `${describeShape(awkward, sharing)} does not fill the tiles of vLLM's Marlin kernel, ` +
            "so vLLM may pad it or use a slower kernel.",
        ]
      : [],
  };
}

/** A partial block is sound at the edge of a matrix, but not where GPUs meet. */
function checkBlocks(
  projections: readonly TensorSpec[],
  sharing: Sharing,
): string[] {
  const ragged = projections.find((tensor) => {
    const { rows, columns } = shareOf(tensor, sharing);
    return rows % BLOCK_SIZE !== 0 || columns % BLOCK_SIZE !== 0;
  });
  if (ragged === undefined) {
    return [];
  }
  const cause = `Blocks of ${BLOCK_SIZE} do not divide ${describeShape(ragged, sharing)}`;
  if (sharing.gpus > 1) {
    throw new InputError(`${cause}.`, {
      fix: "Use the mode fp8, or fewer GPUs.",
      field: "quantization",
    });
  }
  const effect = hasPartialBlockColumn(projections)
    ? "activations stay unquantized and "
    : "";
  return [`${cause}, so ${effect}vLLM may refuse it. fp8 has no such limit.`];
}

/** Packed tensors have other shapes in each format, so this takes the widths from the config. */
function checkPriorGroups(
  { name, config, prior }: Checkpoint,
  { gpus, keepsExpertsWhole }: Sharing,
): void {
  const { moe_intermediate_size, intermediate_size } = dimensionsOf(config);
  const width = moe_intermediate_size ?? intermediate_size;
  const size = prior?.groupSize;
  if (
    gpus > 1 &&
    !keepsExpertsWhole &&
    width &&
    size &&
    (width / gpus) % size !== 0
  ) {
    const orExperts = moe_intermediate_size ? " enable-expert-parallel," : "";
    throw new InputError(
      `${name} is quantized in groups of ${size}, which do not divide its width of ${width} over ${gpus} GPUs.`,
      {
        fix: `Use fewer GPUs,${orExperts} or the unquantized model.`,
        field: "serving.gpus",
      },
    );
  }
}

function chooseQuantization(
  checkpoint: Checkpoint,
  request: QuantizationRequest,
  sharing: Sharing,
): RecipeChoice {
  const { name, prior } = checkpoint;
  if (prior !== undefined) {
    checkPriorGroups(checkpoint, sharing);
    const warning = `${name} is already quantized (${prior.method}), so it passes through unchanged.`;
    return {
      recipe: { mode: "none" },
      warnings: request.mode === "none" ? [] : [warning],
    };
  }
  if (request.mode === "none") {
    return { recipe: { mode: "none" }, warnings: [] };
  }
  const projections = projectionsOf(checkpoint, request);
  if (request.mode === "w4a16") {
    return chooseGroup(projections, request, sharing);
  }
  return {
    recipe: { mode: request.mode },
    warnings:
      request.mode === "fp8-block" ? checkBlocks(projections, sharing) : [],
  };
}

/** Settles what to do with a model, or refuses what cannot work. */
export function chooseRecipe(
  checkpoint: Checkpoint,
  request: QuantizationRequest,
  sharing: Sharing,
): RecipeChoice {
  const { recipe, warnings } = chooseQuantization(checkpoint, request, sharing);
  const { engine } = request;
  return {
    recipe: engine && recipe.mode !== "none" ? { ...recipe, engine } : recipe,
    warnings: [...checkpointWarnings(checkpoint), ...warnings],
  };
}
