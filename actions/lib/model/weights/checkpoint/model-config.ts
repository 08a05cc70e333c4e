import { isUndefined, omitBy } from "es-toolkit";
import * as z from "zod";

const size = z.int().positive().optional().catch(undefined);

const block = z.tuple([size, size]).optional().catch(undefined);

const dimensionsSchema = z.object({
  num_hidden_layers: size,
  hidden_size: size,
  intermediate_size: size,
  moe_intermediate_size: size,
  vocab_size: size,
  num_attention_heads: size,
  num_key_value_heads: size,
  head_dim: size,
  max_position_embeddings: size,
  tie_word_embeddings: z.boolean().optional().catch(undefined),
});

/** The fields of config.json that Paddock reads. */
export const modelConfigSchema = dimensionsSchema.extend({
  architectures: z.array(z.string()).nullish(),
  model_type: z.string().optional(),
  text_config: dimensionsSchema.nullish(),
  // GPT-2 and related models use these names for their dimensions.
  n_layer: size,
  n_embd: size,
  n_head: size,
  n_positions: size,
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

/** Gemma 3's configs omit any value that equals these defaults in transformers. */
const GEMMA_3_DEFAULTS: Dimensions = {
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131_072,
};

/** The language model's dimensions. A multimodal config nests them under text_config. */
export function dimensionsOf(config: ModelConfig): Dimensions {
  const explicit: Dimensions = config.text_config ?? config;
  const fallback: Dimensions = config.model_type?.startsWith("gemma3")
    ? GEMMA_3_DEFAULTS
    : {
        num_hidden_layers: config.n_layer,
        hidden_size: config.n_embd,
        num_attention_heads: config.n_head,
        max_position_embeddings: config.n_positions,
      };
  return {
    ...fallback,
    tie_word_embeddings: config.tie_word_embeddings,
    ...omitBy(explicit, isUndefined),
  };
}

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
    method: quantization.quant_method ?? "an unnamed method",
    bits: quantization.bits ?? weights?.num_bits,
    groupSize:
      quantization.group_size ??
      weights?.group_size ??
      (quantization.weight_block_size ?? weights?.block_structure)?.[1],
  };
}
