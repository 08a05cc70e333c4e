import { InputError } from "#base/errors.ts";
import { type ModelConfig, architectureOf } from "./model-config.ts";
import type { TensorSpec } from "./safetensors.ts";

// A safetensors header does not say whether a tensor is a Linear, so projections are matched by name.
const ATTENTION = /^self_attn\.[qkvo]_proj$/;
const MLP = /^mlp\.(gate|up|down)_proj$/;
const EXPERTS = /^mlp\.(experts\.\d+|shared_experts?)\.(gate|up|down)_proj$/;
const MIXTRAL_EXPERTS = /^block_sparse_moe\.experts\.\d+\.w[123]$/;
const PHI_PROJECTIONS = /^(self_attn\.(qkv|o)_proj|mlp\.(gate_up|down)_proj)$/;

const DENSE = [ATTENTION, MLP];
const MOE = [ATTENTION, MLP, EXPERTS];
const MIXTRAL = [ATTENTION, MIXTRAL_EXPERTS, EXPERTS];

interface Architecture {
  /** The `model_type` in config.json. */
  type: string;
  /** The modules to quantize, by their names within a decoder layer. */
  projections: readonly RegExp[];
}

/** The architectures that the native engine supports, by their class in transformers. */
const ARCHITECTURES: Record<string, Architecture> = {
  LlamaForCausalLM: { type: "llama", projections: DENSE },
  MistralForCausalLM: { type: "mistral", projections: DENSE },
  Mistral3ForConditionalGeneration: { type: "mistral3", projections: DENSE },
  MixtralForCausalLM: { type: "mixtral", projections: MIXTRAL },
  Qwen2ForCausalLM: { type: "qwen2", projections: DENSE },
  Qwen2MoeForCausalLM: { type: "qwen2_moe", projections: MOE },
  Qwen3ForCausalLM: { type: "qwen3", projections: DENSE },
  Qwen3MoeForCausalLM: { type: "qwen3_moe", projections: MOE },
  Glm4MoeForCausalLM: { type: "glm4_moe", projections: MOE },
  Gemma2ForCausalLM: { type: "gemma2", projections: DENSE },
  Gemma3ForCausalLM: { type: "gemma3_text", projections: DENSE },
  Gemma3ForConditionalGeneration: { type: "gemma3", projections: DENSE },
  Phi3ForCausalLM: { type: "phi3", projections: [PHI_PROJECTIONS] },
};

const DECODER_LAYER = /^(?:model\.|language_model\.){0,3}layers\.(\d+)\.(.+)$/;
const FUSED_EXPERTS = /^(.+\.experts)\.(gate_up|down)_proj(?:\.weight)?$/;

/** A heuristic for unlisted architectures. It is only used to estimate a Python engine's output size. */
function looksLikeProjection({ name, shape }: TensorSpec): boolean {
  return (
    shape.length === 2 &&
    /\.\d+\..*\.weight$/.test(name) &&
    !/\.(gate|router|shared_expert_gate)\.|vision|visual|audio|embed/.test(name)
  );
}

/** Returns a test for the tensors to quantize. Only a Python engine may use an unlisted architecture. */
export function projectionTest(
  { config, name: modelName }: { config: ModelConfig; name: string },
  usesPythonEngine: boolean,
): (tensor: TensorSpec) => boolean {
  const name = architectureOf(config);
  const known = Object.entries(ARCHITECTURES).find(
    ([className, { type }]) => name === className || name === type,
  )?.[1];
  if (known !== undefined) {
    return (tensor) => isProjection(known, tensor);
  }
  if (usesPythonEngine) {
    return looksLikeProjection;
  }
  const classes = Object.keys(ARCHITECTURES);
  throw new InputError(
    `The native engine cannot quantize ${name}, the architecture of ${modelName}.`,
    {
      fix: `Use the engine llm-compressor, or the mode none. The native engine supports ${classes.join(", ")}.`,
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

/** Tensor parallelism splits these projections by columns, and the others by rows. */
export function isSplitByColumns(tensorName: string): boolean {
  return /\.(o_proj|down_proj|w2)\.\w+$/.test(tensorName);
}

export function isExpert(tensorName: string): boolean {
  return /\.experts\.\d+\./.test(tensorName);
}

/**
 * transformers 5 may save all of a layer's experts as one tensor. This splits such a tensor
 * into one matrix per expert, in storage order and under the usual names. Other tensors are unchanged.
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
