import { InputError } from "#base/errors.ts";
import { type ModelConfig, architectureOf } from "./model-config.ts";
import type { TensorSpec } from "./safetensors.ts";

// A header cannot tell a Linear from an Embedding, so the projections are known by name.
const ATTENTION = /^self_attn\.[qkvo]_proj$/;
const MLP = /^mlp\.(gate|up|down)_proj$/;
const EXPERTS = /^mlp\.(experts\.\d+|shared_experts?)\.(gate|up|down)_proj$/;
const MIXTRAL_EXPERTS = /^block_sparse_moe\.experts\.\d+\.w[123]$/;
const PHI_PROJECTIONS = /^(self_attn\.(qkv|o)_proj|mlp\.(gate_up|down)_proj)$/;

const DENSE = [ATTENTION, MLP];
const MIXTURE = [ATTENTION, MLP, EXPERTS];

interface Architecture {
  classes: readonly string[];
  modelTypes: readonly string[];
  /** The modules to quantize, by their names within a decoder layer. */
  projections: readonly RegExp[];
}

const ARCHITECTURES: readonly Architecture[] = [
  { classes: ["LlamaForCausalLM"], modelTypes: ["llama"], projections: DENSE },
  {
    classes: ["MistralForCausalLM"],
    modelTypes: ["mistral"],
    projections: DENSE,
  },
  {
    classes: ["Mistral3ForConditionalGeneration"],
    modelTypes: ["mistral3"],
    projections: DENSE,
  },
  {
    classes: ["MixtralForCausalLM"],
    modelTypes: ["mixtral"],
    projections: [ATTENTION, MIXTRAL_EXPERTS, EXPERTS],
  },
  { classes: ["Qwen2ForCausalLM"], modelTypes: ["qwen2"], projections: DENSE },
  {
    classes: ["Qwen2MoeForCausalLM"],
    modelTypes: ["qwen2_moe"],
    projections: MIXTURE,
  },
  { classes: ["Qwen3ForCausalLM"], modelTypes: ["qwen3"], projections: DENSE },
  {
    classes: ["Qwen3MoeForCausalLM"],
    modelTypes: ["qwen3_moe"],
    projections: MIXTURE,
  },
  {
    classes: ["Glm4MoeForCausalLM"],
    modelTypes: ["glm4_moe"],
    projections: MIXTURE,
  },
  {
    classes: ["Gemma2ForCausalLM"],
    modelTypes: ["gemma2"],
    projections: DENSE,
  },
  {
    classes: ["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"],
    modelTypes: ["gemma3_text", "gemma3"],
    projections: DENSE,
  },
  {
    classes: ["Phi3ForCausalLM"],
    modelTypes: ["phi3"],
    projections: [PHI_PROJECTIONS],
  },
];

const DECODER_LAYER = /^(?:model\.|language_model\.){0,3}layers\.(\d+)\.(.+)$/;
const FUSED_EXPERTS = /^(.+\.experts)\.(gate_up|down)_proj(?:\.weight)?$/;

/** Near enough to size a model for an engine that loads it, and so needs no table. */
function looksLikeProjection({ name, shape }: TensorSpec): boolean {
  return (
    shape.length === 2 &&
    /\.\d+\..*\.weight$/.test(name) &&
    !/\.(gate|router|shared_expert_gate)\.|vision|visual|audio|embed/.test(name)
  );
}

/** Tells which of a model's tensors are quantized. An engine that loads the model needs no table. */
export function projectionTest(
  { config, name: modelName }: { config: ModelConfig; name: string },
  loadsModel: boolean,
): (tensor: TensorSpec) => boolean {
  const name = architectureOf(config);
  const known = ARCHITECTURES.find(
    ({ classes, modelTypes }) =>
      classes.includes(name) || modelTypes.includes(name),
  );
  if (known !== undefined) {
    return (tensor) => isProjection(known, tensor);
  }
  if (loadsModel) {
    return looksLikeProjection;
  }
  const classes = ARCHITECTURES.flatMap((architecture) => architecture.classes);
  throw new InputError(
    `The native engine cannot quantize ${name}, the architecture of ${modelName}.`,
    {
      fix: `Use the engine llm-compressor, or the mode none. The native engine knows ${classes.join(", ")}.`,
      field: "quantization",
    },
  );
}

/** The index of the language model's decoder layer that holds a tensor. */
export function layerOf(tensorName: string): number | undefined {
  const index = DECODER_LAYER.exec(tensorName)?.[1];
  return index === undefined ? undefined : Number(index);
}

export function moduleOf(tensorName: string): string {
  return tensorName.replace(/\.weight$/, "");
}

function isProjection(architecture: Architecture, tensor: TensorSpec): boolean {
  const withinLayer = DECODER_LAYER.exec(moduleOf(tensor.name))?.[2];
  return (
    withinLayer !== undefined &&
    tensor.name.endsWith(".weight") &&
    architecture.projections.some((pattern) => pattern.test(withinLayer))
  );
}

/** Tensor parallelism cuts these along their columns, and the other projections along rows. */
export function isSplitByColumns(tensorName: string): boolean {
  return /\.(o_proj|down_proj|w2)\.\w+$/.test(tensorName);
}

export function isExpert(tensorName: string): boolean {
  return /\.experts\.\d+\./.test(tensorName);
}

/**
 * transformers 5 may save all of a layer's experts as one tensor. This gives the matrices
 * that lie one after another in it, under their usual names, or else the tensor itself.
 */
export function unfuseExperts(tensor: TensorSpec): TensorSpec[] {
  const [, prefix, kind] = FUSED_EXPERTS.exec(tensor.name) ?? [];
  const [experts, rows = 0, columns] = tensor.shape;
  const parts = kind === "down" ? ["down"] : ["gate", "up"];
  if (
    !prefix ||
    !experts ||
    !columns ||
    !rows ||
    rows % parts.length ||
    tensor.shape.length > 3
  ) {
    return [tensor];
  }
  return Array.from({ length: experts }, (_, expert) =>
    parts.map((part) => ({
      name: `${prefix}.${expert}.${part}_proj.weight`,
      dtype: tensor.dtype,
      shape: [rows / parts.length, columns],
    })),
  ).flat();
}
