// Generated models. Their bytes depend on nothing but their description.

import { createHash } from "node:crypto";
import {
  mkdirSync,
  readFileSync,
  readdirSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { memoize } from "es-toolkit";
import { seededRandom } from "#base/statistics.ts";
import {
  FORMATS,
  largestBits,
  packBits,
  powerOfTwo,
  toBits,
  type SourceFormat,
} from "./floats.ts";

export interface Tensor {
  name: string;
  dtype: string;
  shape: number[];
  /** Absent for zeros that take no disk. */
  data?: Buffer;
}

export interface Model {
  config: Record<string, unknown>;
  tensors: Tensor[];
}

export interface Shape {
  layers: number;
  hidden: number;
  heads: number;
  keyValueHeads: number;
  headSize: number;
  feedForward: number;
  vocabulary: number;
  context?: number;
  /** Makes it a GLM-4 MoE, or a Qwen3 MoE where there is no dense layer. */
  mixture?: { experts: number; width: number; denseLayers: number };
}

export const DENSE: Shape = {
  layers: 1,
  hidden: 256,
  heads: 4,
  keyValueHeads: 1,
  headSize: 64,
  feedForward: 384,
  vocabulary: 264,
};
export const MIXTURE: Shape = {
  ...DENSE,
  layers: 2,
  feedForward: 128,
  mixture: { experts: 2, width: 128, denseLayers: 1 },
};

export const GLM_4_6: Shape = {
  layers: 92,
  hidden: 5120,
  heads: 96,
  keyValueHeads: 8,
  headSize: 128,
  feedForward: 12_288,
  vocabulary: 151_552,
  mixture: { experts: 160, width: 1536, denseLayers: 3 },
};

function layerShapes(shape: Shape, layer: number) {
  const { hidden, headSize, mixture } = shape;
  const [queries, keys] = [
    shape.heads * headSize,
    shape.keyValueHeads * headSize,
  ];
  const feedForward = (prefix: string, width: number) => ({
    [`${prefix}.gate_proj.weight`]: [width, hidden],
    [`${prefix}.up_proj.weight`]: [width, hidden],
    [`${prefix}.down_proj.weight`]: [hidden, width],
  });
  const shapes: Record<string, number[]> = {
    "input_layernorm.weight": [hidden],
    "self_attn.q_proj.weight": [queries, hidden],
    "self_attn.k_proj.weight": [keys, hidden],
    "self_attn.v_proj.weight": [keys, hidden],
    "self_attn.o_proj.weight": [hidden, queries],
    "post_attention_layernorm.weight": [hidden],
  };
  if (mixture === undefined) {
    return { ...shapes, ...feedForward("mlp", shape.feedForward) };
  }
  const isGlm = mixture.denseLayers > 0;
  Object.assign(shapes, {
    "self_attn.q_norm.weight": [headSize],
    "self_attn.k_norm.weight": [headSize],
  });
  if (isGlm) {
    Object.assign(shapes, {
      "self_attn.q_proj.bias": [queries],
      "self_attn.k_proj.bias": [keys],
      "self_attn.v_proj.bias": [keys],
    });
  }
  if (layer < mixture.denseLayers) {
    return { ...shapes, ...feedForward("mlp", shape.feedForward) };
  }
  shapes["mlp.gate.weight"] = [mixture.experts, hidden];
  for (let expert = 0; expert < mixture.experts; expert += 1) {
    Object.assign(shapes, feedForward(`mlp.experts.${expert}`, mixture.width));
  }
  if (isGlm) {
    Object.assign(
      shapes,
      { "mlp.gate.e_score_correction_bias": [mixture.experts] },
      feedForward("mlp.shared_experts", mixture.width),
    );
  }
  return shapes;
}

/** A model's config and the names and shapes of its tensors, with no values. */
export function describeModel(
  shape: Shape,
  dtype: SourceFormat = "BF16",
): Model {
  const { layers, hidden, vocabulary, mixture } = shape;
  const entries: [string, number[]][] = [
    ["model.embed_tokens.weight", [vocabulary, hidden]],
  ];
  for (let layer = 0; layer < layers; layer += 1) {
    for (const [name, dimensions] of Object.entries(
      layerShapes(shape, layer),
    )) {
      entries.push([`model.layers.${layer}.${name}`, dimensions]);
    }
  }
  entries.push(
    ["model.norm.weight", [hidden]],
    ["lm_head.weight", [vocabulary, hidden]],
  );
  const mixtureClass = mixture?.denseLayers
    ? "Glm4MoeForCausalLM"
    : "Qwen3MoeForCausalLM";
  return {
    config: {
      architectures: [mixture ? mixtureClass : "LlamaForCausalLM"],
      ...(mixture
        ? mixture.denseLayers > 0 && { attention_bias: true }
        : { model_type: "llama", intermediate_size: shape.feedForward }),
      num_hidden_layers: layers,
      hidden_size: hidden,
      num_attention_heads: shape.heads,
      num_key_value_heads: shape.keyValueHeads,
      head_dim: shape.headSize,
      vocab_size: vocabulary,
      max_position_embeddings: shape.context ?? 32_768,
      tie_word_embeddings: false,
    },
    tensors: entries.map(([name, dimensions]) => ({
      name,
      dtype,
      shape: dimensions,
    })),
  };
}

/** Bell-shaped weights. The first rows of each matrix hold the cases that rounding gets wrong. */
function weightBits({ name, shape }: Tensor, dtype: SourceFormat) {
  const random = seededRandom(name);
  const signBit = powerOfTwo(8 * FORMATS[dtype].bytes - 1);
  const signed = (magnitude: number) =>
    Math.floor(magnitude) + (random() < 0.5 ? signBit : 0);
  const bell = () => (random() + random() + random() - 1.5) / 16;
  const hardRows = [
    () => signed(0),
    () => signed(random() * 4),
    () => signed(random() * 700),
    () => signed(random() * 8 * powerOfTwo(FORMATS[dtype].mantissaBits)),
    () => toBits(dtype, bell() * powerOfTwo(-Math.floor(random() * 20))),
    () => toBits(dtype, (Math.floor(random() * 31) - 15) / 2),
    () => toBits(dtype, (Math.floor(random() * 113) - 56) * 8),
  ];
  if (name.includes("q_proj")) {
    hardRows.push(() => signed(random() * (largestBits(dtype) + 1)));
  }
  const columns = shape[1] ?? 0;
  return Array.from(
    { length: shape.reduce((a, b) => a * b, 1) },
    (_, index) => {
      const hardRow =
        columns === 0 ? undefined : hardRows[Math.floor(index / columns)];
      return hardRow ? hardRow() : toBits(dtype, bell());
    },
  );
}

const weightsOf = memoize(
  ([tensor, dtype]: [Tensor, SourceFormat]) =>
    packBits(dtype, weightBits(tensor, dtype)),
  { getCacheKey: (key) => JSON.stringify(key) },
);

export function makeModel(shape: Shape, dtype: SourceFormat = "BF16"): Model {
  const { config, tensors } = describeModel(shape, dtype);
  return {
    config,
    tensors: tensors.map((tensor) => ({
      ...tensor,
      data: Buffer.from(weightsOf([tensor, dtype])),
    })),
  };
}

/** The model with a first tensor of this many four-byte numbers, all different, which is only copied. */
export function padded({ config, tensors }: Model, length: number): Model {
  const numbers = new Int32Array(length);
  for (let index = 0; index < length; index += 1) {
    numbers[index] = index;
  }
  const data = Buffer.from(numbers.buffer);
  return {
    config,
    tensors: [
      { name: "mtp.padding", dtype: "I32", shape: [length], data },
      ...tensors,
    ],
  };
}

export function sizeOf({ dtype, shape }: Tensor) {
  return (
    (shape.reduce((a, b) => a * b, 1) * Number(/\d+/.exec(dtype)?.[0])) / 8
  );
}

export function framedHeader(json: string) {
  const header = Buffer.concat([Buffer.alloc(8), Buffer.from(json)]);
  header.writeBigUInt64LE(BigInt(header.length - 8));
  return header;
}

export function headerOf(tensors: readonly Tensor[]) {
  let end = 0;
  const entries = tensors.map((tensor) => {
    const start = end;
    end += sizeOf(tensor);
    return [
      tensor.name,
      { dtype: tensor.dtype, shape: tensor.shape, data_offsets: [start, end] },
    ];
  });
  const json = JSON.stringify({
    __metadata__: { format: "pt" },
    ...Object.fromEntries(entries),
  });
  return {
    header: framedHeader(json.padEnd(Math.ceil(json.length / 8) * 8)),
    dataBytes: end,
  };
}

export function writeShard(path: string, tensors: readonly Tensor[]) {
  const { header, dataBytes } = headerOf(tensors);
  writeFileSync(
    path,
    Buffer.concat([header, ...tensors.flatMap((tensor) => tensor.data ?? [])]),
  );
  truncateSync(path, header.length + dataBytes);
}

export function writeModel(
  folder: string,
  { config, tensors }: Model,
  { shards = 1, write = writeShard } = {},
) {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "config.json"), JSON.stringify(config, null, 2));
  if (shards === 1) {
    write(join(folder, "model.safetensors"), tensors);
    return folder;
  }
  const weight_map: Record<string, string> = {};
  const fiveDigits = (value: number) => String(value).padStart(5, "0");
  for (let shard = 0; shard < shards; shard += 1) {
    const name = `model-${fiveDigits(shard + 1)}-of-${fiveDigits(shards)}.safetensors`;
    const held = tensors.filter(
      (_, index) => Math.floor((index * shards) / tensors.length) === shard,
    );
    write(join(folder, name), held);
    held.forEach((tensor) => (weight_map[tensor.name] = name));
  }
  writeFileSync(
    join(folder, "model.safetensors.index.json"),
    JSON.stringify({ metadata: {}, weight_map }),
  );
  return folder;
}

/** Every tensor in a folder, read without the product's parser. */
export function readTensors(folder: string) {
  const tensors = new Map<
    string,
    Required<Tensor> & { file: string; position: number }
  >();
  for (const file of readdirSync(folder).filter((name) =>
    name.endsWith(".safetensors"),
  )) {
    const bytes = readFileSync(join(folder, file));
    const start = 8 + Number(bytes.readBigUInt64LE());
    const { __metadata__: _, ...header } = JSON.parse(
      bytes.toString("utf8", 8, start),
    );
    for (const name of Object.keys(header)) {
      const {
        dtype,
        shape,
        data_offsets: [from, to],
      } = header[name];
      tensors.set(name, {
        name,
        dtype,
        shape,
        file,
        position: start + from,
        data: bytes.subarray(start + from, start + to),
      });
    }
  }
  return tensors;
}

/** Each tensor's dtype, shape and SHA-256, as one line to compare. */
export function digestTensors(folder: string) {
  const lines = [...readTensors(folder).values()].map(
    ({ name, dtype, shape, data }) =>
      [
        name,
        `${dtype} [${shape.join(",")}] ${createHash("sha256").update(data).digest("hex").slice(0, 24)}`,
      ] as const,
  );
  return Object.fromEntries(lines.toSorted(([a], [b]) => (a < b ? -1 : 1)));
}
