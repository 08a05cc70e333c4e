// Where a column's factor can be undone exactly, by dividing what comes before it. Names are those of modules in a layer.

/** An attention or an MLP. A layer that lacks one of its modules keeps factors of 1 there. */
export interface Fold {
  kind: "attention" | "mlp";
  /** The norm before it. */
  norm: string;
  /** The norm multiplies by its weight plus this. */
  normOffset: 0 | 1;
  /** Every Linear that reads the norm. The last one's last rows give the values: they are v, or up. */
  readers: readonly string[];
  /** The Linear that reads the values. Absent if they pass through a norm on the way. */
  output?: string;
}

export const ATTENTION_FOLD: Fold = {
  kind: "attention",
  norm: "input_layernorm",
  normOffset: 0,
  readers: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
  output: "self_attn.o_proj",
};
export const MLP_FOLD: Fold = {
  kind: "mlp",
  norm: "post_attention_layernorm",
  normOffset: 0,
  readers: ["mlp.gate_proj", "mlp.up_proj"],
  output: "mlp.down_proj",
};
export const LLAMA_FOLDS = [ATTENTION_FOLD, MLP_FOLD];
/** Gemma's post_attention_layernorm is part of the attention's output. */
export const GEMMA_MLP_FOLD = {
  ...MLP_FOLD,
  norm: "pre_feedforward_layernorm",
};

export function withOnePlusWeight(folds: readonly Fold[]): Fold[] {
  return folds.map((fold) => ({ ...fold, normOffset: 1 }));
}
