import { isDeepStrictEqual } from "node:util";
import { range } from "es-toolkit";
import { toNumber } from "#base/documents/fields.ts";
import { InputError } from "#base/errors.ts";
import { formatBytes, plural } from "#base/format.ts";
import { GIB } from "#base/units.ts";
import {
  dimensionsOf,
  layersOf,
} from "#model/weights/checkpoint/architectures.ts";
import type { Checkpoint } from "#model/weights/checkpoint/checkpoint.ts";
import { chooseRecipe } from "#model/weights/recipe/choose-recipe.ts";
import { type WeightsPlan, planWeights } from "#model/weights/recipe/plan.ts";
import type { QuantizationRequest } from "#model/weights/recipe/recipe.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import { contextBytes, stateBytes } from "./cache-size.ts";

/** Set high, so that submissions with different token limits can share a service. */
const SHORTEST_CONTEXT_TOKENS = 8192;
/** By default, vLLM uses about this share of a GPU's memory. Activations and CUDA graphs take WORKING_BYTES_PER_GPU of it. */
const USABLE_SHARE = 0.9;
const WORKING_BYTES_PER_GPU = 3 * GIB;
/** The key-value cache must hold this many whole contexts. */
const CACHED_CONTEXTS = 4;
const CONTEXT_STEP = 1024;
/** How many sequences a model with recurrent layers runs at once, unless the submission says. */
const SEQUENCES = { least: 16, most: 1024 };

export interface SizingRequest {
  checkpoint: Checkpoint;
  quantization: QuantizationRequest;
  /** What the token limits need of the context, as far as they are set. */
  tokens: number;
  /** The context as the file names it. `limits` makes it just hold `tokens`, and `most` as long as the GPUs for that allow. */
  context: number | "limits" | "most";
  gpu: Cluster["gpu"];
  /** Undefined selects the fewest GPUs that fit the model. */
  gpus: number | undefined;
  needsVllm: boolean;
  /** The bytes of all slots for shared adapters. */
  slotsBytes?: number;
  /** The submission's own flags. */
  vllmArguments: string[];
}

export interface Sizing {
  gpus: number;
  contextTokens: number;
  plan: WeightsPlan;
  warnings: string[];
  vllmArguments: string[];
}

interface Attention {
  heads: number;
  keyValueHeads: number;
}

function attentionOf({ config, name }: Checkpoint): Attention {
  const dimensions = dimensionsOf(config);
  const {
    num_hidden_layers,
    num_attention_heads: heads,
    hidden_size,
  } = dimensions;
  if (!num_hidden_layers || !heads || !hidden_size) {
    throw new InputError(
      `config.json in ${name} lacks num_hidden_layers, num_attention_heads or hidden_size, so it cannot be sized.`,
      { fix: "Submit a causal language model, saved with save_pretrained()." },
    );
  }
  return { heads, keyValueHeads: dimensions.num_key_value_heads ?? heads };
}

function contextTokensOf({
  checkpoint,
  tokens,
  context,
}: SizingRequest): number {
  const longest =
    dimensionsOf(checkpoint.config).max_position_embeddings ?? Infinity;
  const named = typeof context === "number" ? context : undefined;
  if (named !== undefined && named > longest) {
    throw new InputError(
      `serving.context is ${named}, but ${checkpoint.name} has a context of ${longest}.`,
      { fix: "Lower it, or leave it out.", field: "serving.context" },
    );
  }
  if (tokens > (named ?? longest)) {
    throw new InputError(
      `max_input_tokens and the reply, with any thinking, need ${tokens} tokens, but ${named ? "serving.context is" : `${checkpoint.name} has a context of`} ${named ?? longest}.`,
      {
        fix: "Lower max_input_tokens or max_output_tokens.",
        field: "generation_params.max_input_tokens",
      },
    );
  }
  return (
    named ??
    Math.min(
      longest,
      Math.max(SHORTEST_CONTEXT_TOKENS, 2 ** Math.ceil(Math.log2(tokens))),
    )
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

function flagIn(
  { vllmArguments }: SizingRequest,
  name: string,
): string | undefined {
  return vllmArguments
    .find((flag) => flag.startsWith(`--${name}=`))
    ?.split("=")[1];
}

function numberIn(request: SizingRequest, name: string): number | undefined {
  const value = toNumber(flagIn(request, name));
  return typeof value === "number" ? value : undefined;
}

/** The bytes on each GPU. */
interface Estimate {
  weights: number;
  /** Keys, values and recurrent state. */
  cache: number;
  /** The recurrent state of one more sequence. */
  state: number;
}

function estimate(
  request: SizingRequest,
  { plan, gpus, contextTokens }: Sizing,
): Estimate {
  const { checkpoint, slotsBytes = 0 } = request;
  const layers = layersOf(checkpoint.config);
  const bytesPerValue = flagIn(request, "kv-cache-dtype")?.startsWith("fp8")
    ? 1
    : 2;
  const state = stateBytes(layers, gpus);
  const contexts =
    CACHED_CONTEXTS *
    contextBytes(layers, { contextTokens, gpus, bytesPerValue });
  const sequences = numberIn(request, "max-num-seqs") ?? SEQUENCES.least;
  return {
    // Of an adapter's two factors, one is split among the GPUs, and each GPU holds the other whole.
    weights: plan.outputBytes / gpus + (slotsBytes / 2) * (1 + 1 / gpus),
    cache: contexts + sequences * state,
    state,
  };
}

function roomOf({ gpu }: SizingRequest, share: number): number {
  return Math.max(0, gpu.memory_gib * GIB * share - WORKING_BYTES_PER_GPU);
}

/** The fewest GPUs that hold the weights and a cache, or else the most that may be used. */
function chooseGpus(request: SizingRequest, room: number): Sizing {
  const { checkpoint, quantization, vllmArguments } = request;
  const counts = gpuCountsToTry(request, attentionOf(checkpoint));
  const contextTokens = contextTokensOf(request);
  const keepsExpertsWhole = vllmArguments.includes("--enable-expert-parallel");
  let earlier: WeightsPlan | undefined;
  for (let index = 0; ; index += 1) {
    const gpus = counts[index] ?? 1;
    const { recipe, warnings } = chooseRecipe(checkpoint, quantization, {
      gpus,
      keepsExpertsWhole,
      needsVllm: request.needsVllm,
    });
    const plan =
      earlier && isDeepStrictEqual(earlier.recipe, recipe)
        ? earlier
        : planWeights(checkpoint, recipe);
    const sizing = { gpus, contextTokens, plan, warnings, vllmArguments };
    const { weights, cache } = estimate(request, sizing);
    if (weights + cache <= room || index >= counts.length - 1) {
      return sizing;
    }
    earlier = plan;
  }
}

/** The model's own context, or else the longest that the chosen GPUs have room for. */
function longestContext(
  request: SizingRequest,
  sizing: Sizing,
  room: number,
): number {
  const { max_position_embeddings: own = sizing.contextTokens } = dimensionsOf(
    request.checkpoint.config,
  );
  const fits = (contextTokens: number): boolean => {
    const { weights, cache } = estimate(request, { ...sizing, contextTokens });
    return weights + cache <= room;
  };
  if (fits(own)) {
    return own;
  }
  let [fitting, over] = [sizing.contextTokens, own];
  while (over - fitting > CONTEXT_STEP) {
    const middle =
      fitting +
      CONTEXT_STEP *
        Math.max(1, Math.floor((over - fitting) / CONTEXT_STEP / 2));
    [fitting, over] = fits(middle) ? [middle, over] : [fitting, middle];
  }
  return fitting;
}

/** Sizes a service, and chooses the recipe that suits its GPUs. */
export function sizeService(request: SizingRequest): Sizing {
  const { checkpoint, gpu } = request;
  const share = numberIn(request, "gpu-memory-utilization") ?? USABLE_SHARE;
  // A lower share is no reason to take more GPUs.
  const sizing = chooseGpus(
    request,
    roomOf(request, Math.max(share, USABLE_SHARE)),
  );
  const { weights, cache, state } = estimate(request, sizing);
  const room = roomOf(request, share);
  const shortfall =
    `${plural(sizing.gpus, "GPU")} of ${gpu.memory_gib} GiB: each would hold ${formatBytes(weights + cache)} ` +
    `of weights and cache, and has room for ${formatBytes(room)}`;
  const isOverridden = request.gpus !== undefined && weights < room;
  if (weights + cache > room && !isOverridden) {
    const message = `${checkpoint.name} does not fit ${shortfall}`;
    if (weights + cache <= roomOf(request, USABLE_SHARE)) {
      throw new InputError(
        `${message} at a gpu-memory-utilization of ${share}.`,
        {
          fix: "Raise gpu-memory-utilization, or leave it out.",
          field: "serving.vllm_args",
        },
      );
    }
    const fewer = state > 0 ? " a lower max-num-seqs," : "";
    const more =
      request.gpus === undefined ? "a cluster with larger GPUs" : "more GPUs";
    throw new InputError(`${message}.`, {
      fix: `Use a smaller mode,${fewer} a shorter context or ${more}.`,
      field: request.gpus === undefined ? "quantization" : "serving.gpus",
    });
  }
  const overrideWarning = `serving.gpus overrides Paddock's estimate, by which ${checkpoint.name} does not fit ${shortfall}. vLLM may refuse to start, or serve few requests at once.`;
  // vLLM does not start unless the cache has a recurrent state for each sequence that it may run.
  const fitting = SEQUENCES.least + Math.max(0, room - weights - cache) / state;
  const sequences = Math.min(
    SEQUENCES.most,
    2 ** Math.floor(Math.log2(fitting)),
  );
  const isBounded = state > 0 && flagIn(request, "max-num-seqs") === undefined;
  return {
    ...sizing,
    contextTokens:
      request.context === "most"
        ? longestContext(request, sizing, room)
        : sizing.contextTokens,
    warnings: [
      ...sizing.warnings,
      ...(weights + cache > room ? [overrideWarning] : []),
    ],
    vllmArguments: [
      ...sizing.vllmArguments,
      ...(isBounded ? [`--max-num-seqs=${sequences}`] : []),
    ],
  };
}
