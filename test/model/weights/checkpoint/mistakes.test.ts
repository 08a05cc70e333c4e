// What trainers and converters really leave in a checkpoint. None may serve the base, or garbage, without a word.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  adapterTensor,
  loraOf,
  writeAdapter,
} from "../../../support/adapters.ts";
import { startHub } from "../../../support/hub.ts";
import {
  DENSE,
  type Model,
  type Tensor,
  describeModel,
  sizeOf,
  writeModel,
} from "../../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../../support/paddock.ts";
import { writeTokenizer } from "../../../support/tokenizer.ts";

const BASE = describeModel({ ...DENSE, layers: 2 });
const LORA = loraOf(BASE, 4);
const FIRST_LAYER = LORA.filter(({ name }) => name.includes("layers.0."));
const Q = "model.layers.0.self_attn.q_proj";
const FP8 = { quantization_config: { quant_method: "fp8" } };

function renamed(tensors: Tensor[], from: string | RegExp, to: string) {
  return tensors.map((tensor) => ({
    ...tensor,
    name: tensor.name.replace(from, to),
  }));
}

/** Each projection becomes these tensors, by the ends of their names. */
function quantized(config: object, dtypes: Record<string, string>): Model {
  const tensors = BASE.tensors.flatMap((tensor) =>
    tensor.name.endsWith("_proj.weight")
      ? Object.entries(dtypes).map(([end, dtype]) => ({
          ...tensor,
          name: tensor.name.replace(/weight$/, end),
          dtype,
        }))
      : tensor,
  );
  return { config: { ...BASE.config, ...config }, tensors };
}

async function render(
  model: Model,
  addFiles: (cwd: string) => string = () => "./base",
) {
  const cwd = scratchFolder();
  writeTokenizer(writeModel(join(cwd, "base"), model));
  writeFile(cwd, "a.yaml", `model_repo: ${addFiles(cwd)}`);
  return paddock(["render", "a.yaml"], { cwd });
}

function renderAdapter(tensors: Tensor[], config: object = {}) {
  return render(BASE, (cwd) =>
    writeAdapter(join(cwd, "adapter"), tensors, {
      base_model_name_or_path: "../base",
      ...config,
    }),
  );
}

test.each<[string, Model]>([
  [`${Q}.weight has no scale`, quantized(FP8, { weight: "F8_E4M3" })],
  [
    `${Q}.qweight has no scale`,
    quantized(
      { quantization_config: { quant_method: "gptq" } },
      { qweight: "I32" },
    ),
  ],
  [
    `${Q}.weight is BF16, yet has a scale`,
    quantized(FP8, { weight: "BF16", weight_scale_inv: "F32" }),
  ],
  [
    "with bitnet, which vLLM cannot load",
    quantized(
      { quantization_config: { quant_method: "bitnet" } },
      { weight: "U8", weight_scale: "BF16" },
    ),
  ],
  [
    "with MLX, which vLLM cannot load",
    quantized(
      { quantization_config: { bits: 4 }, quantization: { bits: 4 } },
      { weight: "U32", scales: "F16" },
    ),
  ],
  [
    "which FSDP left, and no engine knows.\nWrite LlamaForCausalLM",
    quantized({ architectures: ["FSDPLlamaForCausalLM"] }, { weight: "BF16" }),
  ],
])("a model is refused: %s", async (says, model) => {
  expect(await render(model)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(says),
  });
});

test("scales are checked also where ModelOpt's own file declares the method", async () => {
  const withFile = (cwd: string) => (
    writeFile(cwd, "base/hf_quant_config.json", "{}"),
    "./base"
  );
  expect(
    (await render(quantized({}, { weight: "F8_E4M3" }), withFile)).stderr,
  ).toContain("(modelopt), but its tensor");
  expect(
    (
      await render(
        quantized({}, { weight: "F8_E4M3", weight_scale: "F32" }),
        withFile,
      )
    ).status,
  ).toBe(0);
});

test("a vision model without its processor gets a warning", async () => {
  const tower = {
    name: "vision_tower.ln_pre.weight",
    dtype: "BF16",
    shape: [8],
  };
  const model = { ...BASE, tensors: [...BASE.tensors, tower] };
  expect((await render(model)).stderr).toContain(
    "has no preprocessor_config.json",
  );
  const complete = await render(
    model,
    (cwd) => (writeFile(cwd, "base/preprocessor_config.json", "{}"), "./base"),
  );
  expect(complete).toMatchObject({ status: 0, stderr: "" });
});

test.each<[string, Tensor[], object?]>([
  [
    "would be changed twice",
    [...LORA, ...renamed(LORA, "model.layers", "model.language_model.layers")],
  ],
  ["its lora_alpha is 0", LORA, { lora_alpha: 0 }],
  ['has "_orig_mod." in its tensors', renamed(LORA, /^/, "_orig_mod.")],
  [
    'has "_fsdp_wrapped_module." in its tensors',
    renamed(LORA, "self_attn", "_fsdp_wrapped_module.self_attn"),
  ],
  [
    "a save from sharded training",
    [adapterTensor(`${Q}.lora_A.weight`, [1024]), ...LORA.slice(1)],
  ],
  ["MLX saved it", LORA, { lora_parameters: { rank: 4 } }],
])("an adapter is refused: %s", async (says, tensors, config) => {
  expect(await renderAdapter(tensors, config)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(says),
  });
});

test.each([
  [{}, true],
  [{ target_modules: ".*_proj" }, true],
  [{ layers_to_transform: 0 }, false],
  [{ layers_to_transform: [0, 1] }, true],
  [{ exclude_modules: ".*layers.1.*" }, false],
  [{ target_modules: [Q] }, false],
])(
  "an adapter of the first layer alone, with %j, gets a warning: %s",
  async (config, isWarned) => {
    const { status, stderr } = await renderAdapter(FIRST_LAYER, config);
    expect([
      status,
      stderr.includes("no factors for model.layers.1.self_attn.q_proj"),
    ]).toEqual([0, isWarned]);
  },
);

test("an adapter in a folder below a whole model gets a warning, also on the Hub", async () => {
  const base = writeModel(scratchFolder(), BASE);
  writeFile(base, "a-log/loss.txt", "");
  writeAdapter(join(base, "lora"), LORA, {});
  const { env } = await startHub(base);
  for (const source of [base, "Org/Model"]) {
    const { stderr } = await paddock(
      ["quantize", source, "--mode=none", `--out=${scratchFolder()}`],
      { env },
    );
    expect(stderr).toContain(
      "has a LoRA adapter in its folder lora, which is left out",
    );
  }
});

test.each([{ parts: ["1/1"] }, { parts: ["1/2", "2/2"] }])(
  "an adapter whose factors change no weight is refused by the last of the parts $parts",
  async ({ parts }) => {
    const { config, tensors } = BASE;
    const even = tensors.map((tensor) => ({
      ...tensor,
      data: Buffer.alloc(sizeOf(tensor), 0x3c),
    }));
    const base = writeModel(
      scratchFolder(),
      { config, tensors: even },
      { shards: 2 },
    );
    const quantize = async (factors: Tensor[]) => {
      const adapter = writeAdapter(scratchFolder(), factors, {
        base_model_name_or_path: base,
      });
      const out = scratchFolder();
      const results = [];
      for (const part of parts) {
        results.push(
          await paddock([
            "quantize",
            adapter,
            "--mode=fp8",
            `--out=${out}`,
            `--part=${part}`,
          ]),
        );
      }
      return {
        ...results.at(-1),
        isComplete: readdirSync(out).includes("paddock.json"),
      };
    };
    const untrained = LORA.map((tensor) =>
      tensor.name.includes("lora_B")
        ? { ...tensor, data: Buffer.alloc(tensor.data?.length ?? 0) }
        : tensor,
    );
    expect(await quantize(untrained)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("changes no weight"),
      isComplete: false,
    });
    expect(
      await quantize([...untrained.slice(0, -1), ...LORA.slice(-1)]),
    ).toMatchObject({ status: 0, isComplete: true });
  },
);

test("a receipt that a kill has left behind complete weights is removed when they are reused", async () => {
  const { env } = await startHub(writeModel(scratchFolder(), BASE));
  const out = scratchFolder();
  const quantize = () =>
    paddock(["quantize", "Org/Model", "--mode=none", `--out=${out}`], { env });
  await quantize();
  const complete = readdirSync(out);
  writeFile(out, ".paddock-receipt-model.safetensors.done", "{}");
  expect((await quantize()).stdout).toContain("Already in");
  expect(readdirSync(out)).toEqual(complete);
});
