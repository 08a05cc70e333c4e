// The cache of each kind of layer. Each model is its real dimensions, and one tensor as large as its weights.

import { describe, expect, test } from "vitest";
import { layersOf } from "#model/weights/checkpoint/architectures.ts";
import { readWholeModel } from "#model/weights/checkpoint/checkpoint.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { sizeService } from "#serving/manifest/sizing.ts";
import { clusterSchema } from "#spec/settings/cluster-schema.ts";
import { writeModel } from "../../support/models.ts";
import { scratchFolder } from "../../support/paddock.ts";

const DEEPSEEK_V3 = {
  num_hidden_layers: 61,
  hidden_size: 7168,
  num_attention_heads: 128,
  kv_lora_rank: 512,
  qk_rope_head_dim: 64,
};
const GEMMA_3 = {
  num_hidden_layers: 62,
  hidden_size: 5376,
  num_attention_heads: 32,
  num_key_value_heads: 16,
  head_dim: 128,
  sliding_window: 1024,
  sliding_window_pattern: 6,
};
const QWEN_3_5 = {
  num_hidden_layers: 64,
  hidden_size: 5120,
  num_attention_heads: 24,
  num_key_value_heads: 4,
  head_dim: 256,
  full_attention_interval: 4,
  linear_num_key_heads: 16,
  linear_num_value_heads: 48,
  linear_key_head_dim: 128,
  linear_value_head_dim: 128,
};

async function size(
  config: Record<string, unknown>,
  gigabytes: number,
  {
    tokens = 1088,
    context = "limits",
    memory_gib = 80,
    gpus = undefined as number | undefined,
    flags = [] as string[],
  } = {},
) {
  const tensors = [{ name: "all", dtype: "BF16", shape: [gigabytes * 5e8] }];
  const source = await openFolderSource(
    writeModel(scratchFolder(), { config, tensors }),
    new AbortController().signal,
  );
  return sizeService({
    checkpoint: await readWholeModel(source),
    quantization: { mode: "none" },
    tokens,
    context,
    gpu: clusterSchema.parse({ gpu: { memory_gib } }).gpu,
    gpus,
    needsVllm: true,
    vllmArguments: flags,
  });
}

test("latent attention has a small cache", async () => {
  expect(
    (await size(DEEPSEEK_V3, 689, { tokens: 60_064, memory_gib: 140 })).gpus,
  ).toBe(8);
});

test("a sliding layer caches only its window", async () => {
  expect((await size(GEMMA_3, 30, { tokens: 120_064 })).gpus).toBe(2);
  const layers = layersOf({
    model_type: "gemma3",
    text_config: { num_hidden_layers: 62 },
  });
  expect(layers.filter(({ kind }) => kind === "sliding")).toHaveLength(52);
});

test("serving.gpus overrides the estimate of the cache with a warning, but not the size of the weights", async () => {
  expect(await size(GEMMA_3, 30, { tokens: 120_064, gpus: 1 })).toMatchObject({
    gpus: 1,
    warnings: expect.arrayContaining([
      expect.stringContaining("serving.gpus overrides"),
    ]),
  });
  await expect(size(GEMMA_3, 90, { gpus: 1 })).rejects.toThrow(
    "does not fit 1 GPU",
  );
});

test("gpu-memory-utilization is honoured, and never takes more GPUs", async () => {
  await expect(
    size(GEMMA_3, 9.4, { flags: ["--gpu-memory-utilization=0.1"] }),
  ).rejects.toThrow("at a gpu-memory-utilization of 0.1");
  expect((await size(GEMMA_3, 73)).gpus).toBe(2);
  expect(
    (await size(GEMMA_3, 73, { flags: ["--gpu-memory-utilization=0.98"] }))
      .gpus,
  ).toBe(1);
});

test("max-num-seqs stays within the recurrent state that fits", async () => {
  expect(await size(QWEN_3_5, 36)).toMatchObject({
    gpus: 1,
    vllmArguments: ["--max-num-seqs=128"],
  });
  expect(
    await size(QWEN_3_5, 36, { flags: ["--max-num-seqs=512"] }),
  ).toMatchObject({ gpus: 2, vllmArguments: ["--max-num-seqs=512"] });
  expect((await size(GEMMA_3, 30)).vllmArguments).toEqual([]);
});

test("layers_block_type stands in for num_hidden_layers", async () => {
  const config = {
    hidden_size: 4096,
    num_attention_heads: 32,
    layers_block_type: ["mamba", "moe", "attention"],
  };
  expect((await size(config, 30)).gpus).toBe(1);
});

describe("the context", () => {
  /** Each token takes 128 KiB of cache. */
  const LLAMA_3 = {
    num_hidden_layers: 32,
    hidden_size: 4096,
    num_attention_heads: 32,
    num_key_value_heads: 8,
    max_position_embeddings: 131_072,
  };

  test.each([
    [1088, 8192],
    [8193, 16_384],
    [100_000, 131_072],
  ])("for limits of %i tokens is %i", async (tokens, expected) => {
    expect((await size(LLAMA_3, 16, { tokens })).contextTokens).toBe(expected);
  });

  test.each([2048, 40_000])(
    "is the model's own %i if that fits",
    async (own) => {
      const config = { ...LLAMA_3, max_position_embeddings: own };
      expect(
        await size(config, 16, { tokens: 2, context: "most" }),
      ).toMatchObject({ gpus: 1, contextTokens: own });
    },
  );

  test("is else the most that fits the GPUs which 8,192 would take", async () => {
    const { gpus, contextTokens } = await size(LLAMA_3, 50, {
      tokens: 2,
      context: "most",
    });
    const gpusFor = async (context: number) =>
      (await size(LLAMA_3, 50, { context })).gpus;
    expect([gpus, contextTokens % 1024]).toEqual([1, 0]);
    expect([
      await gpusFor(contextTokens),
      await gpusFor(contextTokens + 1024),
    ]).toEqual([1, 2]);
  });

  test.each([
    [2000, 1],
    [131_072, 2],
  ])("is serving.context, at %i on %i GPUs", async (context, gpus) => {
    expect(await size(LLAMA_3, 50, { context })).toMatchObject({
      gpus,
      contextTokens: context,
    });
  });
});
