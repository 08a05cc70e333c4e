import { sumBy } from "es-toolkit";
import { layerOf } from "./architectures.ts";
import { tensorsOf, type Checkpoint } from "./checkpoint.ts";
import { dimensionsOf } from "./model-config.ts";
import { bytesOf, elementsOf, type TensorSpec } from "./safetensors.ts";

/** Quantization metadata, such as scales, and buffers that are not trained. */
const NOT_A_PARAMETER =
  /(scales?|scale_inv|scale_2|zero_point|qzeros|g_idx|weight_shape|absmax|quant_map|quant_state\.\w+|inv_freq|\.attn\.(masked_)?bias)$/;
const PACKED_WEIGHT = /(weight_packed|qweight|_blocks)$/;

/**
 * Counts the parameters used in serving. A tied output head counts once, and the extra layers
 * of multi-token prediction do not count.
 */
export function countParameters(checkpoint: Checkpoint): number {
  const { num_hidden_layers: layers = Infinity, tie_word_embeddings: isTied } =
    dimensionsOf(checkpoint.config);
  const { prior } = checkpoint;

  const parametersIn = (tensor: TensorSpec): number => {
    const isUnused =
      (layerOf(tensor.name) ?? 0) >= layers ||
      (isTied && tensor.name.endsWith("lm_head.weight"));
    if (isUnused || NOT_A_PARAMETER.test(tensor.name)) {
      return 0;
    }
    const isPacked =
      prior && (PACKED_WEIGHT.test(tensor.name) || tensor.dtype === "U8");
    return isPacked
      ? Math.floor((bytesOf(tensor) * 8) / (prior.bits ?? 4))
      : elementsOf(tensor);
  };
  return sumBy(tensorsOf(checkpoint), parametersIn);
}
