import { InputError } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import { dimensionsOf, projectionTest } from "../checkpoint/architectures.ts";
import { type Checkpoint, tensorsOf } from "../checkpoint/checkpoint.ts";
import { unfuseExperts } from "../checkpoint/fused-experts.ts";
import type { TensorSpec } from "../checkpoint/safetensors.ts";
import { isExpert, isSplitByColumns } from "../checkpoint/tensor-names.ts";
import { verifyPrior } from "../checkpoint/verify-prior.ts";
import { verifyTensors } from "../checkpoint/verify-tensors.ts";
import { chooseMethod } from "./choose-method.ts";
import { hasPartialTile } from "./compressed-tensors.ts";
import { BLOCK_SIZE, NVFP4_GROUP_SIZE, formatOf } from "./formats.ts";
import {
  GROUP_SIZES,
  type GroupSize,
  type QuantizationRequest,
  type Recipe,
} from "./recipe.ts";

/** How a model is split across GPUs. */
export interface GpuSplit {
  gpus: number;
  /** Expert parallelism gives each GPU whole experts. */
  keepsExpertsWhole?: boolean;
  /** vLLM must be able to load the weights. */
  needsVllm?: boolean;
}

export interface RecipeChoice {
  recipe: Recipe;
  warnings: string[];
}

function projectionsOf(
  checkpoint: Checkpoint,
  { engine, mode }: QuantizationRequest,
): TensorSpec[] {
  const projections = unfuseExperts(
    tensorsOf(checkpoint),
    checkpoint.config,
  ).filter(
    projectionTest(checkpoint, engine !== undefined || mode === "nvfp4"),
  );
  if (projections.length === 0) {
    throw new InputError(
      `${checkpoint.name} has no attention or MLP projection tensors to quantize.`,
      {
        fix: "Check that config.json belongs to these weights, and save them with save_pretrained().",
      },
    );
  }
  return projections;
}

/** The rows and columns on each GPU. Key and value projections may be replicated, so they count whole. */
function shapePerGpu(
  tensor: TensorSpec,
  split: GpuSplit,
): { rows: number; columns: number } {
  const [rows = 0, columns = 0] = tensor.shape;
  const gpus =
    split.keepsExpertsWhole && isExpert(tensor.name) ? 1 : split.gpus;
  if (isSplitByColumns(tensor.name)) {
    return { rows, columns: columns / gpus };
  }
  return {
    rows: /\.[kv]_proj\./.test(tensor.name) ? rows : rows / gpus,
    columns,
  };
}

function describeShape(tensor: TensorSpec, { gpus }: GpuSplit): string {
  const over = gpus > 1 ? ` over ${plural(gpus, "GPU")}` : "";
  return `${tensor.name} (shape [${tensor.shape.join(", ")}])${over}`;
}

function undividedBy(
  size: number,
  projections: readonly TensorSpec[],
  split: GpuSplit,
): TensorSpec | undefined {
  return projections.find(
    (tensor) => shapePerGpu(tensor, split).columns % size !== 0,
  );
}

function chooseGroup(
  projections: readonly TensorSpec[],
  request: QuantizationRequest,
  split: GpuSplit,
): { group_size: GroupSize; warnings: string[] } {
  const largest = GROUP_SIZES.find(
    (size) => !undividedBy(size, projections, split),
  );
  const size = request.group_size ?? largest ?? 32;
  const indivisible = undividedBy(size, projections, split);
  if (indivisible !== undefined) {
    throw new InputError(
      `Groups of ${size} do not divide the columns of ${describeShape(indivisible, split)}.`,
      {
        fix: largest ? `Use the group size ${largest}.` : "Use the mode fp8.",
        field: "quantization.group_size",
      },
    );
  }
  const unaligned = projections.find((tensor) => {
    const { rows, columns } = shapePerGpu(tensor, split);
    const isExpertOutput =
      isExpert(tensor.name) && isSplitByColumns(tensor.name);
    return (
      rows % 64 !== 0 ||
      columns % (isExpertOutput ? Math.max(64, size) : 128) !== 0
    );
  });
  return {
    group_size: size,
    warnings: unaligned
      ? [
          `${describeShape(unaligned, split)} is not a multiple of the tile size of vLLM's Marlin kernel, ` +
            "so vLLM may pad it or use a slower kernel.",
        ]
      : [],
  };
}

/** vLLM stacks each of these on top of another projection. */
const STACKED = /\.((q|k|qkv|gate|gate_up|in)_proj|w1)\.weight$/;

/** A partial block is valid at the edge of a matrix, but not where the matrix is split between GPUs, or stacked. */
function checkBlocks(
  projections: readonly TensorSpec[],
  split: GpuSplit,
): string[] {
  const indivisible = projections.find((tensor) => {
    const { rows, columns } = shapePerGpu(tensor, split);
    return rows % BLOCK_SIZE !== 0 || columns % BLOCK_SIZE !== 0;
  });
  if (indivisible === undefined) {
    return [];
  }
  const cause = `Blocks of ${BLOCK_SIZE} do not divide ${describeShape(indivisible, split)}`;
  if (split.gpus > 1) {
    throw new InputError(`${cause}.`, {
      fix: "Use the mode fp8, or fewer GPUs.",
      field: "quantization",
    });
  }
  const stacked = projections.find(
    ({ name, shape: [rows = 0] }) =>
      STACKED.test(name) && rows % BLOCK_SIZE !== 0,
  );
  if (stacked && split.needsVllm) {
    throw new InputError(
      `Blocks of ${BLOCK_SIZE} do not divide the rows of ${describeShape(stacked, split)}, so vLLM would not start.`,
      { fix: "Use the mode fp8.", field: "quantization" },
    );
  }
  const effect = hasPartialTile(projections, formatOf({ mode: "fp8-block" }))
    ? "activations stay unquantized and "
    : "";
  return [`${cause}, so ${effect}vLLM may refuse it. fp8 has no such limit.`];
}

/** Packed tensor shapes differ between formats, so this reads the widths from the config. */
function checkPriorGroups(
  { name, config, prior }: Checkpoint,
  { gpus, keepsExpertsWhole }: GpuSplit,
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
  split: GpuSplit,
): RecipeChoice {
  const { name, prior } = checkpoint;
  if (prior !== undefined) {
    checkPriorGroups(checkpoint, split);
    const warning = `${name} is already quantized (${prior.method}), so it passes through unchanged.`;
    return {
      recipe: { mode: "none" },
      warnings: request.mode === "none" ? [] : [warning],
    };
  }
  const { mode, engine } = request;
  if (mode === "none") {
    return { recipe: { mode }, warnings: [] };
  }
  const projections = projectionsOf(checkpoint, request);
  const tool = engine && { engine };
  switch (mode) {
    case "fp8":
      return { recipe: { mode, ...tool }, warnings: [] };
    case "fp8-block":
      return {
        recipe: { mode, ...tool },
        warnings: checkBlocks(projections, split),
      };
    case "w4a16": {
      const { group_size, warnings } = chooseGroup(projections, request, split);
      const { warnings: untested, ...method } = chooseMethod(
        checkpoint,
        request,
      );
      return {
        recipe: { mode, group_size, ...method },
        warnings: [...warnings, ...untested],
      };
    }
    case "nvfp4": {
      const indivisible = undividedBy(NVFP4_GROUP_SIZE, projections, split);
      if (indivisible) {
        throw new InputError(
          `Groups of ${NVFP4_GROUP_SIZE} do not divide the columns of ${describeShape(indivisible, split)}.`,
          { fix: "Use the mode fp8.", field: "quantization" },
        );
      }
      return {
        recipe: {
          mode,
          engine: engine ?? { name: "llm-compressor", method: "rtn" },
        },
        warnings: [],
      };
    }
  }
}

/** Chooses the recipe for a model. Throws an InputError if the request cannot work for that model. */
export function chooseRecipe(
  checkpoint: Checkpoint,
  request: QuantizationRequest,
  split: GpuSplit,
): RecipeChoice {
  verifyPrior(checkpoint, split.needsVllm);
  const unverified = verifyTensors(checkpoint);
  const { recipe, warnings } = chooseQuantization(checkpoint, request, split);
  return {
    recipe: { ...recipe, ...(checkpoint.isCorrected && { corrected: true }) },
    warnings: [...checkpoint.warnings, ...unverified, ...warnings],
  };
}
