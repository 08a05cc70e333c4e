// What the check says about adapters that ask to share their base.

import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { adapterTensor, loraOf, writeAdapter } from "../../support/adapters.ts";
import {
  DENSE,
  type Shape,
  type Tensor,
  describeModel,
  writeModel,
} from "../../support/models.ts";
import { startHub } from "../../support/hub.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const BASE = describeModel(DENSE);
const FACTORS = loraOf(BASE, 4);
const Q = "model.layers.0.self_attn.q_proj";

interface Trial {
  tensors?: Tensor[];
  config?: object;
  file?: string;
  settings?: string;
  tokenizer?: object;
  shape?: Shape;
}

async function render({
  tensors = FACTORS,
  config,
  file = "",
  settings = "",
  tokenizer,
  shape = DENSE,
}: Trial) {
  const cwd = scratchFolder();
  const base = writeTokenizer(
    writeModel(join(cwd, "base"), describeModel(shape)),
  );
  const { env } = await startHub(base, { hashes: false });
  const adapter = writeAdapter(join(cwd, "run/adapter"), tensors, {
    base_model_name_or_path: "Org/Model",
    ...config,
  });
  if (tokenizer) {
    writeTokenizer(adapter, { config: tokenizer });
  }
  writeFile(
    cwd,
    "a.yaml",
    `model_repo: ./run/adapter\nadapter: shared\n${file}`,
  );
  writeFile(cwd, "paddock.yaml", settings);
  writeFile(cwd, "data.jsonl", '"Hello"');
  const result = await paddock(["render", "a.yaml", "--json"], { cwd, env });
  return { ...result, ...JSON.parse(result.stdout || "{}") };
}

test.each<[string, Trial]>([
  [
    "it is DoRA",
    {
      tensors: [...FACTORS, adapterTensor(`${Q}.lora_magnitude_vector`, [256])],
    },
  ],
  ["it trains biases", { config: { bias: "all" } }],
  [
    "it changes the output head",
    { tensors: [...FACTORS, adapterTensor("lm_head.weight", [264, 256])] },
  ],
  [
    "it changes the output head",
    {
      tensors: [
        adapterTensor("lm_head.lora_A.weight", [4, 256]),
        adapterTensor("lm_head.lora_B.weight", [264, 4]),
      ],
    },
  ],
  [
    "it changes the embeddings",
    {
      tensors: [
        adapterTensor("model.embed_tokens.lora_embedding_A", [4, 264]),
        adapterTensor("model.embed_tokens.lora_embedding_B", [256, 4]),
      ],
    },
  ],
  [
    "it changes base_model.model.model.norm.weight",
    { tensors: [...FACTORS, adapterTensor("model.norm.weight", [256])] },
  ],
  [
    "its chat template is not the base's",
    { tokenizer: { chat_template: "{{ messages }}" } },
  ],
  [
    "its eos_token is not the base's",
    { tokenizer: { eos_token: "<|im_end|>" } },
  ],
  [
    "its adapter_config.json lacks target_modules",
    { config: { target_modules: undefined } },
  ],
  [
    "the base has no module named layers.0",
    {
      tensors: FACTORS.map((one) => ({
        ...one,
        name: one.name.replace("model.layers", "layers"),
      })),
    },
  ],
  ["its rank is 600", { tensors: loraOf(BASE, 600), config: { r: 600 } }],
  [
    "awq rescales",
    {
      file: "quantization: {mode: w4a16, engine: llm-compressor, method: awq, calibration: data.jsonl}",
    },
  ],
  [
    "balanced rescales",
    { file: "quantization: {mode: w4a16, method: balanced}" },
  ],
  [
    "it has 59.3 kB, and the cluster's adapter_disk_gib",
    { settings: "clusters: {main: {adapter_disk_gib: 0.00001}}" },
  ],
  [
    "a pod fetches shared adapters itself",
    { settings: "clusters: {main: {initializer_from: kserve}}" },
  ],
])("an adapter cannot share its base if %s", async (cause, trial) => {
  const { status, stderr } = await render(trial);
  expect(status).toBe(1);
  expect(stderr).toContain(`cannot share its base: ${cause}`);
  expect(stderr).toContain("Set adapter: merged.");
});

test("the base of a shared adapter is rounded to nearest, so that the adapter still fits its columns", async () => {
  const { weights } = await render({ file: "quantization: w4a16" });
  expect(weights.recipe).toEqual({ mode: "w4a16", group_size: 128 });
});

test("factors that are too narrow, which vLLM would load, are refused", async () => {
  const tensors = [
    adapterTensor(`${Q}.lora_A.weight`, [4, 128]),
    adapterTensor(`${Q}.lora_B.weight`, [256, 4]),
  ];
  expect((await render({ tensors })).stderr).toContain(
    "has the shape [4, 128]",
  );
});

test("adapters of nearby ranks get one service, whatever padding their tokenizers have, and each is named by its content", async () => {
  const withRank = (r: number) =>
    render({ tensors: loraOf(BASE, r), config: { r } });
  const [four, padded, sixteen, larger] = await Promise.all([
    withRank(4),
    render({ tokenizer: { pad_token: "</s>", padding_side: "left" } }),
    withRank(16),
    withRank(17),
  ]);
  expect([padded.service, sixteen.service]).toEqual([
    four.service,
    four.service,
  ]);
  expect(padded.adapter).toEqual(four.adapter);
  expect(sixteen.adapter.name).not.toBe(four.adapter.name);
  expect(larger).toMatchObject({
    weights: four.weights,
    service: { adapters: { rank: 64 } },
  });
});

test("vLLM's container gets the resolver and the store's keys, from objects that Paddock could always make", async () => {
  const { manifest } = await render({
    settings: "store: {url: s3://weights/team, endpoint: 'http://minio:9000'}",
  });
  const { kind, metadata, spec } = parse(manifest);
  const [{ args, env, envFrom }] = spec.predictor.containers;
  expect(kind).toBe("InferenceService");
  expect(metadata.annotations["paddock/paddock_adapters.py"]).toContain(
    "class Resolver",
  );
  expect(args).toEqual(
    expect.arrayContaining(["--max-loras=8", "--max-lora-rank=16"]),
  );
  expect(env).toEqual(
    expect.arrayContaining([
      { name: "PADDOCK_ADAPTER_STORE", value: "s3://weights/team/" },
      { name: "AWS_ENDPOINT_URL_S3", value: "http://minio:9000" },
    ]),
  );
  expect(envFrom).toMatchObject([{ secretRef: { name: "paddock-store" } }]);
});

test("the slots count toward the GPUs", async () => {
  const shape = {
    layers: 32,
    hidden: 4096,
    heads: 32,
    keyValueHeads: 8,
    headSize: 128,
    feedForward: 14_336,
    vocabulary: 128_256,
    context: 8192,
  };
  const withRank = (r: number) =>
    render({
      shape,
      settings: "clusters: {main: {gpu: {memory_gib: 24}}}",
      tensors: [
        adapterTensor(`${Q}.lora_A.weight`, [r, 4096]),
        adapterTensor(`${Q}.lora_B.weight`, [4096, r]),
      ],
      config: { r },
    });
  expect((await withRank(16)).service).toMatchObject({
    gpus: 1,
    adapters: { bytes: 83_886_080 },
  });
  expect((await withRank(256)).service.gpus).toBe(2);
});
