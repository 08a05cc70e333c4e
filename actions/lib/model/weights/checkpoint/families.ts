// The architectures whose tensors Paddock knows: it checks them against the config, and the native engine quantizes them.

import {
  ATTENTION_FOLD,
  type Fold,
  GEMMA_MLP_FOLD,
  LLAMA_FOLDS,
  MLP_FOLD,
  withOnePlusWeight,
} from "./folds.ts";
import {
  type Part,
  type Slot,
  attention,
  denseOrExperts,
  headNorms,
  inLayers,
  joined,
  mlp,
  norms,
  router,
  unquantized,
} from "./layer-parts.ts";
import type { Dimensions } from "./model-config.ts";

export interface Family {
  /** Its classes in transformers, and its `model_type` values. */
  names: readonly string[];
  layer: readonly Slot[];
  /** The language model's tensors outside its layers, apart from the output head. Default: an embedding and a norm. */
  outer?: readonly Slot[];
  /** Where the balanced method rescales columns. A family that has these gets that method by default, unless the model has experts. */
  folds?: readonly Fold[];
  /** What transformers assumes where a config is silent. */
  defaults?: Dimensions;
  /** Whether fused experts are stored as [experts, input, output]: always, or as their shape says. */
  transposesExperts?: "always" | "some";
}

export const OUTER: Part = {
  kept: { embed_tokens: "vocabulary hidden", norm: "hidden" },
};

const NORMS = norms("input_layernorm", "post_attention_layernorm");
const ATTENTION = attention("self_attn");
const MLP = mlp("mlp", "mlp");
const DENSE = [NORMS, ATTENTION, MLP];
const BIASES: Part = {
  bare: {
    "self_attn.q_proj.bias": "queries",
    "self_attn.k_proj.bias": "keys",
    "self_attn.v_proj.bias": "keys",
  },
  fits: (layer) => Boolean(layer.attention_bias || layer.qkv_bias),
};
const MLP_BIASES: Part = {
  bare: {
    "mlp.gate_proj.bias": "mlp",
    "mlp.up_proj.bias": "mlp",
    "mlp.down_proj.bias": "hidden",
  },
  fits: (layer) => layer.mlp_bias === true,
};

const EXPERTS = mlp("mlp.experts.#", "expert");
const QWEN_MOE = joined(EXPERTS, router("mlp.gate"));
const QWEN_SHARED_MOE = joined(QWEN_MOE, mlp("mlp.shared_expert", "shared"), {
  kept: { "mlp.shared_expert_gate": "any hidden" },
});
const DEEPSEEK_MLP = denseOrExperts(
  MLP,
  joined(
    EXPERTS,
    router("mlp.gate", "mlp.gate"),
    mlp("mlp.shared_experts", "shared"),
  ),
);

/** As stored, and as transformers 5 loads it. */
function mixtralMoe(hasBias: boolean): Part[] {
  return [
    joined(
      mlp("block_sparse_moe.experts.#", "intermediate", ["w1", "w3", "w2"]),
      router("block_sparse_moe.gate", hasBias ? "block_sparse_moe" : undefined),
    ),
    joined(
      mlp("mlp.experts.#", "intermediate"),
      router("mlp.gate", hasBias ? "mlp" : undefined),
    ),
  ];
}

/** Qwen's recurrent layers stay unquantized, as in llm-compressor's examples. */
const DELTA_NET: Part = {
  kept: {
    "linear_attn.conv1d": "deltaMixed any any",
    "linear_attn.norm": "any",
    "linear_attn.out_proj": "hidden deltaValues",
  },
  bare: {
    "linear_attn.A_log": "deltaHeads",
    "linear_attn.dt_bias": "deltaHeads",
  },
};
const QWEN_HYBRID = [
  inLayers("full", joined(attention("self_attn", "gatedQueries"), headNorms())),
  inLayers(
    "recurrent",
    joined(DELTA_NET, {
      kept: {
        "linear_attn.in_proj_qkv": "deltaMixed hidden",
        "linear_attn.in_proj_z": "deltaValues hidden",
        "linear_attn.in_proj_a": "deltaHeads hidden",
        "linear_attn.in_proj_b": "deltaHeads hidden",
      },
    }),
  ),
  inLayers(
    "recurrent",
    joined(DELTA_NET, {
      kept: {
        "linear_attn.in_proj_qkvz": "deltaInput hidden",
        "linear_attn.in_proj_ba": "any hidden",
      },
    }),
  ),
];

const GEMMA_NORMS = joined(
  NORMS,
  norms("pre_feedforward_layernorm", "post_feedforward_layernorm"),
);
const GEMMA_FOLDS = withOnePlusWeight([ATTENTION_FOLD, GEMMA_MLP_FOLD]);
const GEMMA_DEFAULTS: Dimensions = {
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131_072,
  tie_word_embeddings: true,
  sliding_window: 4096,
  sliding_window_pattern: 6,
};
const lacksLayerInputs: Part["isOptional"] = (layer) =>
  !layer.hidden_size_per_layer_input;
const GEMMA_4: Slot[] = [
  GEMMA_NORMS,
  MLP,
  {
    quantized: {
      "self_attn.q_proj": "queries hidden",
      "self_attn.o_proj": "hidden queries",
    },
    kept: { "self_attn.q_norm": "head" },
    bare: { layer_scalar: "any" },
  },
  {
    quantized: { "self_attn.k_proj": "keys hidden" },
    kept: { "self_attn.k_norm": "head" },
    isOptional: (layer) => layer.sharesCache,
  },
  {
    quantized: { "self_attn.v_proj": "keys hidden" },
    isOptional: ({ sharesCache, kind, attention_k_eq_v }) =>
      sharesCache || (kind === "full" && attention_k_eq_v === true),
  },
  {
    kept: {
      per_layer_input_gate: "any hidden",
      per_layer_projection: "hidden any",
      post_per_layer_input_norm: "hidden",
    },
    isOptional: lacksLayerInputs,
  },
  {
    ...joined(
      mlp("experts.#", "expert"),
      router("router.proj"),
      {
        bare: {
          "router.scale": "hidden",
          "router.per_expert_scale": "experts",
        },
      },
      norms(
        "pre_feedforward_layernorm_2",
        "post_feedforward_layernorm_1",
        "post_feedforward_layernorm_2",
      ),
    ),
    isOptional: (layer) => !layer.enable_moe_block,
  },
];

/** vLLM joins q_a_proj and kv_a_proj_with_mqa, whose rows no block divides, so both stay unquantized. */
const LATENT: Slot[] = [
  NORMS,
  {
    quantized: {
      "self_attn.kv_b_proj": "latentKeys cacheRank",
      "self_attn.o_proj": "hidden latentValues",
    },
    kept: {
      "self_attn.kv_a_proj_with_mqa": "cached hidden",
      "self_attn.kv_a_layernorm": "cacheRank",
    },
  },
  [
    {
      quantized: { "self_attn.q_b_proj": "latentQueries queryRank" },
      kept: {
        "self_attn.q_a_proj": "queryRank hidden",
        "self_attn.q_a_layernorm": "queryRank",
      },
    },
    { quantized: { "self_attn.q_proj": "latentQueries hidden" } },
  ],
  DEEPSEEK_MLP,
];
const INDEXER: Part = {
  kept: {
    "self_attn.indexer.wq_b": "any queryRank",
    "self_attn.indexer.wk": "any hidden",
    "self_attn.indexer.k_norm": "any",
    "self_attn.indexer.weights_proj": "any hidden",
  },
};

const UNGATED = ["up_proj", "down_proj"];
const NEMOTRON: Slot[] = [
  norms("norm"),
  [
    inLayers("full", attention("mixer")),
    inLayers("stateless", mlp("mixer", "mlp", UNGATED)),
    inLayers(
      "stateless",
      joined(
        mlp("mixer.experts.#", "expert", UNGATED, "expertInput"),
        mlp("mixer.shared_experts", "shared", UNGATED),
        router("mixer.gate", "mixer.gate"),
      ),
    ),
    inLayers("recurrent", {
      quantized: {
        "mixer.in_proj": "mambaInput hidden",
        "mixer.out_proj": "hidden mamba",
      },
      kept: { "mixer.conv1d": "mambaMixed any any", "mixer.norm": "mamba" },
      bare: {
        "mixer.A_log": "mambaHeads",
        "mixer.D": "mambaHeads",
        "mixer.dt_bias": "mambaHeads",
      },
    }),
  ],
  {
    kept: {
      "mixer.fc1_latent_proj": "expertInput hidden",
      "mixer.fc2_latent_proj": "hidden expertInput",
    },
    isOptional: () => true,
  },
];

export const FAMILIES: readonly Family[] = [
  {
    names: ["LlamaForCausalLM", "llama"],
    layer: [...DENSE, BIASES, MLP_BIASES],
    folds: LLAMA_FOLDS,
  },
  {
    names: [
      "MistralForCausalLM",
      "mistral",
      "Mistral3ForConditionalGeneration",
      "mistral3",
    ],
    layer: DENSE,
    folds: LLAMA_FOLDS,
  },
  {
    names: ["Ministral3ForCausalLM", "ministral3"],
    layer: DENSE,
    folds: LLAMA_FOLDS,
    defaults: { head_dim: 128 },
  },
  {
    names: ["MixtralForCausalLM", "mixtral"],
    layer: [NORMS, ATTENTION, mixtralMoe(false)],
  },
  {
    names: ["MiniMaxM2ForCausalLM", "minimax_m2"],
    layer: [NORMS, ATTENTION, headNorms("queries", "keys"), mixtralMoe(true)],
    defaults: { head_dim: 128 },
  },
  {
    names: ["Qwen2ForCausalLM", "qwen2"],
    layer: [...DENSE, { bare: BIASES.bare }],
    folds: LLAMA_FOLDS,
  },
  {
    names: ["Qwen2MoeForCausalLM", "qwen2_moe"],
    layer: [NORMS, ATTENTION, BIASES, denseOrExperts(MLP, QWEN_SHARED_MOE)],
    defaults: { qkv_bias: true },
  },
  {
    names: [
      "Qwen3ForCausalLM",
      "qwen3",
      "Qwen3VLForConditionalGeneration",
      "qwen3_vl",
      "qwen3_vl_text",
    ],
    layer: [...DENSE, headNorms(), BIASES],
    folds: LLAMA_FOLDS,
    defaults: { head_dim: 128 },
  },
  {
    names: [
      "Qwen3MoeForCausalLM",
      "qwen3_moe",
      "Qwen3VLMoeForConditionalGeneration",
      "qwen3_vl_moe",
      "qwen3_vl_moe_text",
    ],
    layer: [
      NORMS,
      ATTENTION,
      headNorms(),
      BIASES,
      denseOrExperts(MLP, QWEN_MOE),
    ],
    transposesExperts: "some",
  },
  {
    names: [
      "Qwen3NextForCausalLM",
      "qwen3_next",
      "Qwen3_5ForCausalLM",
      "Qwen3_5ForConditionalGeneration",
      "qwen3_5",
      "qwen3_5_text",
      "Qwen3_5MoeForCausalLM",
      "Qwen3_5MoeForConditionalGeneration",
      "qwen3_5_moe",
      "qwen3_5_moe_text",
    ],
    layer: [NORMS, QWEN_HYBRID, denseOrExperts(MLP, QWEN_SHARED_MOE)],
    folds: withOnePlusWeight(LLAMA_FOLDS),
    defaults: { head_dim: 256, full_attention_interval: 4 },
  },
  {
    names: ["Glm4MoeForCausalLM", "glm4_moe"],
    layer: [
      NORMS,
      ATTENTION,
      BIASES,
      { ...headNorms(), isOptional: (layer) => !layer.use_qk_norm },
      DEEPSEEK_MLP,
    ],
  },
  {
    names: [
      "DeepseekV3ForCausalLM",
      "deepseek_v3",
      "Glm4MoeLiteForCausalLM",
      "glm4_moe_lite",
      "KimiK25ForConditionalGeneration",
      "Kimi_K25ForConditionalGeneration",
      "kimi_k25",
      "kimi_k2",
    ],
    layer: LATENT,
  },
  {
    names: ["DeepseekV32ForCausalLM", "deepseek_v32"],
    layer: [...LATENT, INDEXER],
  },
  {
    names: ["GlmMoeDsaForCausalLM", "glm_moe_dsa"],
    // A layer may use the indexer of an earlier one.
    layer: [...LATENT, { ...INDEXER, isOptional: () => true }],
  },
  {
    names: ["Gemma2ForCausalLM", "gemma2"],
    layer: [GEMMA_NORMS, ATTENTION, MLP],
    folds: GEMMA_FOLDS,
    defaults: {
      ...GEMMA_DEFAULTS,
      max_position_embeddings: 8192,
      sliding_window_pattern: 2,
    },
  },
  {
    names: [
      "Gemma3ForCausalLM",
      "Gemma3ForConditionalGeneration",
      "gemma3",
      "gemma3_text",
    ],
    layer: [GEMMA_NORMS, ATTENTION, headNorms(), MLP],
    folds: GEMMA_FOLDS,
    defaults: GEMMA_DEFAULTS,
  },
  {
    names: [
      "Gemma4ForCausalLM",
      "Gemma4ForConditionalGeneration",
      "gemma4",
      "gemma4_text",
      "Gemma4UnifiedForConditionalGeneration",
      "gemma4_unified",
      "gemma4_unified_text",
    ],
    layer: GEMMA_4,
    folds: [{ ...ATTENTION_FOLD, output: undefined }, GEMMA_MLP_FOLD],
    outer: [
      OUTER,
      {
        kept: {
          embed_tokens_per_layer: "any any",
          per_layer_model_projection: "any hidden",
          per_layer_projection_norm: "any",
        },
        isOptional: lacksLayerInputs,
      },
    ],
    defaults: { ...GEMMA_DEFAULTS, global_head_dim: 512 },
  },
  {
    names: ["Phi3ForCausalLM", "phi3"],
    layer: [
      NORMS,
      {
        quantized: {
          "self_attn.qkv_proj": "qkv hidden",
          "self_attn.o_proj": "hidden queries",
          "mlp.gate_up_proj": "gateUp hidden",
          "mlp.down_proj": "hidden mlp",
        },
      },
    ],
    folds: [
      { ...ATTENTION_FOLD, readers: ["self_attn.qkv_proj"] },
      { ...MLP_FOLD, readers: ["mlp.gate_up_proj"] },
    ],
  },
  {
    names: ["NemotronHForCausalLM", "nemotron_h"],
    layer: NEMOTRON,
    outer: [{ kept: { embeddings: "vocabulary hidden", norm_f: "hidden" } }],
    defaults: { head_dim: 128 },
  },
  {
    names: [
      "Llama4ForCausalLM",
      "Llama4ForConditionalGeneration",
      "llama4",
      "llama4_text",
    ],
    layer: [
      NORMS,
      unquantized(ATTENTION),
      denseOrExperts(
        mlp("feed_forward", "mlp"),
        joined(
          mlp("feed_forward.experts.#", "intermediate"),
          mlp("feed_forward.shared_expert", "intermediate"),
          router("feed_forward.router"),
        ),
      ),
    ],
    defaults: { head_dim: 128 },
    transposesExperts: "always",
  },
];
