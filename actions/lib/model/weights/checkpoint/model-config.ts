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

/** What Paddock reads of config.json. */
export const modelConfigSchema = dimensionsSchema.extend({
  architectures: z.array(z.string()).nullish(),
  model_type: z.string().optional(),
  text_config: dimensionsSchema.nullish(),
  // GPT-2 and its kin name their dimensions differently.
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

/** Gemma 3's configs leave out whatever equals these defaults of transformers. */
const GEMMA_3_DEFAULTS: Dimensions = {
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131_072,
};

/** The dimensions of the language model, which a multimodal config nests. */
export function dimensionsOf(config: ModelConfig): Dimensions {
  const own: Dimensions = config.text_config ?? config;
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
    ...omitBy(own, isUndefined),
  };
}

export function architectureOf(config: ModelConfig): string {
  return config.architectures?.[0] ?? config.model_type ?? "unknown";
}

/** How a model was quantized before it came to Paddock. */
export interface PriorQuantization {
  method: string;
  bits?: number;
  /** The columns that share a scale, in groups or in blocks. */
  groupSize?: number;
}

export function priorQuantizationOf(
  config: ModelConfig,
): PriorQuantization | undefined {
  const given = config.quantization_config;
  if (!given) {
    return undefined;
  }
  const weights = Object.values(given.config_groups ?? {})[0]?.weights;
  return {
    method: given.quant_method ?? "an unnamed method",
    bits: given.bits ?? weights?.num_bits,
    groupSize:
      given.group_size ??
      weights?.group_size ??
      (given.weight_block_size ?? weights?.block_structure)?.[1],
  };
}
