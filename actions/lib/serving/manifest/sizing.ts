import { isDeepStrictEqual } from "node:util";
import { range } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import { formatBytes, plural } from "#base/format.ts";
import { GIB } from "#base/units.ts";
import type { Checkpoint } from "#model/weights/checkpoint/checkpoint.ts";
import { dimensionsOf } from "#model/weights/checkpoint/model-config.ts";
import { chooseRecipe } from "#model/weights/recipe/choose-recipe.ts";
import { type WeightsPlan, planWeights } from "#model/weights/recipe/plan.ts";
import type { QuantizationRequest } from "#model/weights/recipe/recipe.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";

/** Set high, so that submissions with different token limits can share a service. */
const SHORTEST_CONTEXT_TOKENS = 8192;
/** vLLM uses this share of a GPU's memory. Activations and CUDA graphs take WORKING_BYTES_PER_GPU of it. */
const USABLE_SHARE = 0.9;
const WORKING_BYTES_PER_GPU = 3 * GIB;
/** The key-value cache must hold this many whole contexts. */
const CACHED_CONTEXTS = 4;
const BYTES_PER_CACHED_VALUE = 2;

export interface SizingRequest {
  checkpoint: Checkpoint;
  quantization: QuantizationRequest;
  /** The longest prompt and reply together. */
  tokens: number;
  gpu: Cluster["gpu"];
  /** Undefined selects the fewest GPUs that fit the model. */
  gpus: number | undefined;
  keepsExpertsWhole: boolean;
}

export interface Sizing {
  gpus: number;
  contextTokens: number;
  plan: WeightsPlan;
  warnings: string[];
}

interface Attention {
  layers: number;
  heads: number;
  keyValueHeads: number;
  headSize: number;
}

function attentionOf({ config, name }: Checkpoint): Attention {
  const dimensions = dimensionsOf(config);
  const {
    num_hidden_layers: layers,
    num_attention_heads: heads,
    hidden_size,
  } = dimensions;
  if (!layers || !heads || !hidden_size) {
    throw new InputError(
      `config.json in ${name} lacks num_hidden_layers, num_attention_heads or hidden_size, so it cannot be sized.`,
      { fix: "Submit a causal language model, saved with save_pretrained()." },
    );
  }
  const keyValueHeads = dimensions.num_key_value_heads ?? heads;
  const headSize = dimensions.head_dim ?? hidden_size / heads;
  return { layers, heads, keyValueHeads, headSize };
}

function contextTokensOf({ checkpoint, tokens }: SizingRequest): number {
  const longest =
    dimensionsOf(checkpoint.config).max_position_embeddings ?? Infinity;
  if (tokens > longest) {
    throw new InputError(
      `max_input_tokens and max_output_tokens add up to ${tokens}, but ${checkpoint.name} has a context of ${longest}.`,
      {
        fix: `Lower them until their sum is at most ${longest}.`,
        field: "generation_params.max_input_tokens",
      },
    );
  }
  return Math.min(
    longest,
    Math.max(SHORTEST_CONTEXT_TOKENS, 2 ** Math.ceil(Math.log2(tokens))),
  );
}

/** Tensor parallelism splits heads evenly over GPUs, and replicates key-value heads if there are too few. */
function canSplit({ heads, keyValueHeads }: Attention, gpus: number): boolean {
  return (
    heads % gpus === 0 &&
    (keyValueHeads % gpus === 0 || gpus % keyValueHeads === 0)
  );
}

function gpuCountsToTry(
  { checkpoint, gpu, gpus }: SizingRequest,
  attention: Attention,
): number[] {
  const possible = range(1, gpu.per_node + 1).filter((count) =>
    canSplit(attention, count),
  );
  if (gpus === undefined) {
    return possible.filter((count) => Number.isInteger(Math.log2(count)));
  }
  if (!possible.includes(gpus)) {
    const cause =
      gpus > gpu.per_node
        ? `a node has ${gpu.per_node}`
        : `they cannot share the ${attention.heads} attention heads of ${checkpoint.name}`;
    throw new InputError(`serving.gpus asks for ${gpus} GPUs, but ${cause}.`, {
      fix: `Use one of ${possible.join(", ")}, or leave it out.`,
      field: "serving.gpus",
    });
  }
  return [gpus];
}

/** Finds the fewest GPUs that hold the weights and a cache, and the recipe that suits them. */
export function sizeService(request: SizingRequest): Sizing {
  const { checkpoint, quantization, gpu, keepsExpertsWhole } = request;
  const attention = attentionOf(checkpoint);
  const contextTokens = contextTokensOf(request);
  const usableBytes =
    gpu.memory_gib * GIB * USABLE_SHARE - WORKING_BYTES_PER_GPU;

  let shortfall = "";
  let plan: WeightsPlan | undefined;
  for (const gpus of gpuCountsToTry(request, attention)) {
    const { recipe, warnings } = chooseRecipe(checkpoint, quantization, {
      gpus,
      keepsExpertsWhole,
    });
    if (!plan || !isDeepStrictEqual(plan.recipe, recipe)) {
      plan = planWeights(checkpoint, recipe);
    }
    const valuesPerToken =
      2 *
      attention.layers *
      Math.ceil(attention.keyValueHeads / gpus) *
      attention.headSize;
    const cacheBytes =
      CACHED_CONTEXTS * contextTokens * valuesPerToken * BYTES_PER_CACHED_VALUE;
    const neededBytes = plan.outputBytes / gpus + cacheBytes;
    if (neededBytes <= usableBytes) {
      return { gpus, contextTokens, plan, warnings };
    }
    shortfall =
      `${plural(gpus, "GPU")} of ${gpu.memory_gib} GiB: each would hold ${formatBytes(neededBytes)} ` +
      `of weights and cache, and has room for ${formatBytes(Math.max(0, usableBytes))}`;
  }
  const more =
    request.gpus === undefined ? "a cluster with larger GPUs" : "more GPUs";
  throw new InputError(`${checkpoint.name} does not fit ${shortfall}.`, {
    fix: `Use a smaller mode, a shorter context or ${more}.`,
    field: request.gpus === undefined ? "quantization" : "serving.gpus",
  });
}
