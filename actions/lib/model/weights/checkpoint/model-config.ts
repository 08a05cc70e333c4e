import * as z from "zod";

const size = z.int().positive().optional().catch(undefined);
const count = z.int().nonnegative().optional().catch(undefined);
const flag = z.boolean().optional().catch(undefined);
const block = z.tuple([size, size]).optional().catch(undefined);

const MAX_LAYERS = 10_000;
const layerTypes = z
  .array(z.string())
  .max(MAX_LAYERS)
  .optional()
  .catch(undefined);

const indexes = z.array(z.int()).max(MAX_LAYERS).optional().catch(undefined);

const dimensionsSchema = z.object({
  model_type: z.string().optional(),
  num_hidden_layers: z.int().min(1).max(MAX_LAYERS).optional().catch(undefined),
  hidden_size: size,
  intermediate_size: size,
  vocab_size: size,
  num_attention_heads: size,
  num_key_value_heads: size,
  head_dim: size,
  max_position_embeddings: size,
  tie_word_embeddings: flag,
  attention_bias: flag,
  qkv_bias: flag,
  mlp_bias: flag,
  use_qk_norm: flag,
  // The kind of each layer.
  layer_types: layerTypes,
  layers_block_type: layerTypes,
  hybrid_override_pattern: z
    .string()
    .max(MAX_LAYERS)
    .optional()
    .catch(undefined),
  sliding_window: size,
  sliding_window_pattern: size,
  full_attention_interval: size,
  // Extra layers for multi-token prediction.
  num_nextn_predict_layers: count,
  num_mtp_modules: count,
  // Experts.
  mlp_layer_types: layerTypes,
  moe_layers: indexes,
  mlp_only_layers: indexes,
  first_k_dense_replace: count,
  moe_layer_freq: size,
  decoder_sparse_step: size,
  num_experts: size,
  num_local_experts: size,
  n_routed_experts: size,
  n_shared_experts: count,
  moe_intermediate_size: size,
  moe_latent_size: size,
  shared_expert_intermediate_size: size,
  moe_shared_expert_intermediate_size: size,
  intermediate_size_mlp: size,
  // Latent attention.
  q_lora_rank: size,
  kv_lora_rank: size,
  qk_rope_head_dim: size,
  qk_nope_head_dim: size,
  v_head_dim: size,
  index_head_dim: size,
  // Recurrent layers: Qwen's gated delta net, and Mamba 2.
  linear_num_key_heads: size,
  linear_num_value_heads: size,
  linear_key_head_dim: size,
  linear_value_head_dim: size,
  mamba_num_heads: size,
  mamba_head_dim: size,
  ssm_state_size: size,
  n_groups: size,
  // Gemma 4.
  global_head_dim: size,
  num_global_key_value_heads: size,
  per_layer_config: z
    .record(z.string(), z.object({ head_dim: size, num_key_value_heads: size }))
    .optional()
    .catch(undefined),
  num_kv_shared_layers: count,
  attention_k_eq_v: flag,
  use_double_wide_mlp: flag,
  enable_moe_block: flag,
  hidden_size_per_layer_input: count,
});

/** The fields of config.json that Paddock reads. */
export const modelConfigSchema = dimensionsSchema.extend({
  architectures: z.array(z.string()).nullish(),
  text_config: dimensionsSchema.nullish(),
  // GPT-2 and related models use these names for their dimensions.
  n_layer: size,
  n_embd: size,
  n_head: size,
  n_positions: size,
  // Granite 4's names for Mamba's.
  mamba_n_heads: size,
  mamba_d_head: size,
  mamba_d_state: size,
  mamba_n_groups: size,
  /** Only MLX writes this. */
  quantization: z.unknown().optional(),
  quantization_config: z
    .object({
      quant_method: z.string().optional(),
      bits: size,
      group_size: size,
      weight_block_size: block,
      config_groups: z
        .record(
          z.string(),
          z.object({
            weights: z
              .object({
                num_bits: size,
                group_size: size,
                block_structure: block,
              })
              .nullish(),
          }),
        )
        .optional()
        .catch(undefined),
    })
    .nullish(),
});

export type ModelConfig = z.infer<typeof modelConfigSchema>;
export type Dimensions = z.infer<typeof dimensionsSchema>;

export function architectureOf(config: ModelConfig): string {
  return config.architectures?.[0] ?? config.model_type ?? "unknown";
}

/** How a model was quantized before it came to Paddock. */
export interface PriorQuantization {
  method: string;
  bits?: number;
  /** The number of columns that share one scale, in a group or a block. */
  groupSize?: number;
}

export function priorQuantizationOf(
  config: ModelConfig,
): PriorQuantization | undefined {
  const quantization = config.quantization_config;
  if (!quantization) {
    return undefined;
  }
  const weights = Object.values(quantization.config_groups ?? {})[0]?.weights;
  return {
    method:
      quantization.quant_method ??
      (config.quantization ? "MLX" : "an unnamed method"),
    bits: quantization.bits ?? weights?.num_bits,
    groupSize:
      quantization.group_size ??
      weights?.group_size ??
      (quantization.weight_block_size ?? weights?.block_structure)?.[1],
  };
}

/** Matches a string, or a number as Python writes it. */
const SCALAR = /("(?:[^"\\]|\\.)*")|-?(?:\d[\d.eE+-]*|Infinity)|NaN/g;

/** Changes the text of a config.json. Numbers stay as written: JavaScript would turn 1.0 into 1, which strict configs refuse. */
export function editConfig(
  text: string,
  edit: (section: Record<string, unknown>) => void,
): string {
  const section = z.record(z.string(), z.unknown());
  const config = section.parse(
    JSON.parse(
      text.replaceAll(
        SCALAR,
        (all, quoted?: string) => quoted ?? `"\\u0000${all}"`,
      ),
    ),
  );
  const textConfig = section.safeParse(config["text_config"]).data;
  edit(config);
  if (textConfig) {
    edit(textConfig);
    config["text_config"] = textConfig;
  }
  return `${JSON.stringify(config, null, 2).replaceAll(/"\\u0000([^"]+)"/g, "$1")}\n`;
}
