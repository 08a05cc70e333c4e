import {
  existsSync,
  readFileSync,
  readdirSync,
  rmSync,
  statSync,
  truncateSync,
} from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { describe, expect, test } from "vitest";
import { referenceQuantize } from "../../../support/floats.ts";
import {
  DENSE,
  MIXTURE,
  describeModel,
  digestTensors,
  framedHeader,
  makeModel,
  readTensors,
  sizeOf,
  writeModel,
  writeShard,
  type Model,
  type Tensor,
} from "../../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../../support/paddock.ts";

const dense = makeModel(DENSE);
const Q_PROJ = "model.layers.0.self_attn.q_proj.weight";
const SECOND_SHARD = "model-00002-of-00002.safetensors";

function setUp(model: Model = dense, shards = 1) {
  const scratch = scratchFolder();
  const source = writeModel(join(scratch, "source"), model, { shards });
  const out = join(scratch, "out");
  const quantize = (mode: string, ...more: string[]) =>
    paddock(["quantize", source, "--mode", mode, "--out", out, ...more]);
  const read = (name: string) => readFileSync(join(out, name), "utf8");
  return { source, out, quantize, read };
}

function withTensor(
  name: string,
  change: (tensor: Tensor) => Partial<Tensor>,
): Model {
  return {
    ...dense,
    tensors: dense.tensors.map((tensor) =>
      tensor.name === name ? { ...tensor, ...change(tensor) } : tensor,
    ),
  };
}

function withLastValue(name: string, bits: number) {
  return withTensor(name, ({ data = Buffer.alloc(0) }) => ({
    data: Buffer.concat([
      data.subarray(0, -2),
      Buffer.of(bits & 255, bits >> 8),
    ]),
  }));
}

describe("the output", () => {
  test.each(["fp8", "fp8-block", "w4a16"])(
    "has the config that engines expect for %s",
    async (mode) => {
      const { quantize, read } = setUp(describeModel(MIXTURE));
      await quantize(mode);
      await expect(read("config.json")).toMatchFileSnapshot(
        `../../../golden/configs/${mode}.json`,
      );
    },
  );

  test("keeps the config's own text, floats included", async () => {
    const { source, quantize, read } = setUp();
    writeFile(
      source,
      "config.json",
      '{"model_type": "llama", "rope_theta": 10000.0, "eps": 1e-05, "limit": [0, Infinity]}\r\n',
    );
    await quantize("fp8");
    expect(read("config.json")).toContain(
      '"rope_theta": 10000.0, "eps": 1e-05,',
    );
    expect(
      JSON.parse(read("config.json").replace("Infinity", "1")),
    ).toMatchObject({
      limit: [0, 1],
      quantization_config: { format: "float-quantized" },
    });
  });

  test("follows the shard index, copies what engines need and leaves the rest", async () => {
    const { source, out, quantize, read } = setUp(dense, 2);
    const wanted = [
      "LICENSE",
      "chat_template.jinja",
      "generation_config.json",
      "preprocessor_config.json",
      "tokenizer.model",
    ];
    for (const name of [
      ...wanted,
      "consolidated.safetensors",
      "pytorch_model.bin",
      "params.json",
      "modeling.py",
      "trainer_state.json",
    ]) {
      writeFile(source, name, `the bytes of ${name}\r\n`);
    }
    await quantize("w4a16");

    const own = [
      ".paddock-started",
      "config.json",
      "model-00001-of-00002.safetensors",
      SECOND_SHARD,
      "model.safetensors.index.json",
      "paddock.json",
    ];
    expect(readdirSync(out).toSorted()).toEqual([...own, ...wanted].toSorted());
    expect(wanted.map(read)).toEqual(
      wanted.map((name) => `the bytes of ${name}\r\n`),
    );
    const tensors = [...readTensors(out).values()];
    expect(JSON.parse(read("model.safetensors.index.json"))).toEqual({
      metadata: {
        total_size: tensors.reduce((total, { data }) => total + data.length, 0),
      },
      weight_map: Object.fromEntries(
        tensors.map(({ name, file }) => [name, file]),
      ),
    });
    for (const { name, size, crc32: checksum } of JSON.parse(
      read("paddock.json"),
    ).files) {
      const bytes = readFileSync(join(out, name));
      expect([size, Number.parseInt(checksum, 16)]).toEqual([
        bytes.length,
        crc32(bytes),
      ]);
    }
  });

  test("puts each tensor at a multiple of its element size", async () => {
    const { out, quantize } = setUp(
      makeModel({ ...DENSE, hidden: 33, feedForward: 35 }, "F32"),
    );
    await quantize("fp8");
    const misplaced = [...readTensors(out).values()].filter(
      (tensor) => tensor.position % sizeOf({ ...tensor, shape: [] }) !== 0,
    );
    expect(misplaced).toEqual([]);
  });

  test.each([
    { mode: "fp8", tile: { rows: 1, columns: 1024 }, codeBits: 8, codes: "" },
    {
      mode: "fp8-block",
      tile: { rows: 128, columns: 128 },
      codeBits: 8,
      codes: "",
    },
    {
      mode: "w4a16",
      tile: { rows: 1, columns: 128 },
      codeBits: 4,
      codes: "_packed",
    },
  ] as const)(
    "is right across the blocks of a large tensor in $mode",
    async ({ mode, tile, codeBits, codes }) => {
      const [rows, columns] = [1100, 1024];
      const values = Float32Array.from(
        { length: rows * columns },
        (_, index) => Math.sin(index) * (1 + index / 1e5),
      );
      const tensor = {
        name: Q_PROJ,
        dtype: "F32",
        shape: [rows, columns],
        data: Buffer.from(values.buffer),
      };
      const { out, quantize } = setUp({
        config: { model_type: "llama" },
        tensors: [tensor],
      });
      await quantize(mode, "--method=rtn");
      const expected = referenceQuantize(
        { dtype: "F32", rows, columns, tile, codeBits },
        [...new Uint32Array(values.buffer)],
      );
      const tensors = readTensors(out);
      expect(tensors.get(Q_PROJ + codes)?.data.equals(expected.codes)).toBe(
        true,
      );
      expect(tensors.get(`${Q_PROJ}_scale`)?.data.equals(expected.scales)).toBe(
        true,
      );
    },
  );

  test("leaves activations alone where fp8-block has a partial column", async () => {
    const { quantize, read } = setUp(describeModel({ ...DENSE, hidden: 576 }));
    expect((await quantize("fp8-block")).stderr).toContain(
      "activations stay unquantized",
    );
    expect(
      JSON.parse(read("config.json")).quantization_config.config_groups.group_0
        .input_activations,
    ).toBeNull();
  });
});

test("an adapter beside a whole model gets a warning", async () => {
  const { source, quantize } = setUp(dense);
  writeFile(source, "adapter_config.json", "{}");
  expect(JSON.parse((await quantize("fp8", "--json")).stdout).warnings).toEqual(
    [expect.stringContaining("LoRA adapter, which is left out")],
  );
});

describe("passing through", () => {
  function expectSameFiles(a: string, b: string) {
    const names = readdirSync(a).filter((name) => !name.includes("paddock"));
    expect(
      names.filter(
        (name) =>
          !readFileSync(join(a, name)).equals(readFileSync(join(b, name))),
      ),
    ).toEqual([]);
  }

  test("none copies any architecture byte for byte", async () => {
    const { source, out, quantize } = setUp(
      { ...dense, config: { architectures: ["GPT2LMHeadModel"] } },
      2,
    );
    expect((await quantize("none")).status).toBe(0);
    expectSameFiles(source, out);
  });

  test("a ModelOpt checkpoint keeps the file that describes it", async () => {
    const { source, out, quantize } = setUp({
      ...dense,
      tensors: [
        ...withTensor(Q_PROJ, () => ({ dtype: "F8_E4M3", shape: [512, 256] }))
          .tensors,
        { name: `${Q_PROJ}_scale`, dtype: "F32", shape: [1] },
      ],
    });
    writeFile(source, "hf_quant_config.json", "{}");
    expect((await quantize("fp8")).stderr).toContain(
      "already quantized (modelopt)",
    );
    expectSameFiles(source, out);
  });

  test("a quantized source stays as it is, with the same parameter count", async () => {
    const { out, quantize } = setUp(dense, 2);
    const first = JSON.parse((await quantize("w4a16", "--json")).stdout);
    const second = await paddock([
      "quantize",
      out,
      "--mode",
      "fp8",
      "--out",
      `${out}-again`,
      "--json",
    ]);
    expect(second.stderr).toContain("already quantized (compressed-tensors)");
    expect([first.parameters, JSON.parse(second.stdout).parameters]).toEqual([
      594_688, 594_688,
    ]);
    expectSameFiles(out, `${out}-again`);
  });
});

test.each([
  { hidden: 256, gpus: 1, size: 128 },
  { hidden: 576, gpus: 1, size: 64 },
  { hidden: 96, gpus: 1, size: 32 },
  { hidden: 256, gpus: 2, size: 64 },
])(
  "the default group for a width of $hidden on $gpus GPUs is $size",
  async ({ hidden, gpus, size }) => {
    const { quantize } = setUp(describeModel({ ...DENSE, hidden }));
    const { stdout } = await quantize(
      "W4A16",
      "--gpus",
      String(gpus),
      "--json",
    );
    expect(JSON.parse(stdout).recipe).toEqual({
      mode: "w4a16",
      group_size: size,
      method: "balanced",
    });
  },
);

describe("a model that cannot be quantized", () => {
  const shardPath = (source: string) => join(source, "model.safetensors");
  const rawShard = (json: string, bytes: number) => (source: string) =>
    writeFile(
      source,
      "model.safetensors",
      Buffer.concat([framedHeader(json), Buffer.alloc(bytes)]),
    );
  const entry = (start: number, end: number) =>
    `{"dtype":"BF16","shape":[2],"data_offsets":[${start},${end}]}`;
  const replaceWeights =
    (files: Record<string, string>) => (source: string) => {
      rmSync(shardPath(source));
      Object.entries(files).forEach(([name, text]) =>
        writeFile(source, name, text),
      );
    };

  const cases: {
    name: string;
    says: RegExp;
    model?: Model;
    shards?: number;
    args?: string[];
    damage?: (source: string) => unknown;
  }[] = [
    {
      name: "a truncated file",
      says: /model\.safetensors .* is truncated.*lm_head\.weight/,
      damage: (source) =>
        truncateSync(shardPath(source), statSync(shardPath(source)).size - 1),
    },
    {
      name: "a truncated header",
      says: /model\.safetensors .* ends inside its header/,
      damage: (source) => truncateSync(shardPath(source), 50),
    },
    {
      name: "an empty file",
      says: /model\.safetensors .* is truncated/,
      damage: (source) => truncateSync(shardPath(source), 0),
    },
    {
      name: "an LFS pointer",
      says: /git lfs pull/,
      damage: (source) =>
        writeFile(
          source,
          "model.safetensors",
          "version https://git-lfs.github.com/spec/v1\n",
        ),
    },
    {
      name: "a web page",
      says: /not a safetensors file/,
      damage: (source) =>
        writeFile(source, "model.safetensors", "<!doctype html><html>"),
    },
    {
      name: "a header that is not JSON",
      says: /header of model\.safetensors .* not valid JSON/,
      damage: rawShard("{nope", 0),
    },
    {
      name: "a missing shard",
      says: /lacks the shard model-00002-of-00002/,
      shards: 2,
      damage: (source) => rmSync(join(source, SECOND_SHARD)),
    },
    {
      name: "a shard outside the folder",
      says: /lacks the shard \.\.\/source/,
      shards: 2,
      damage: (source) =>
        writeFile(
          source,
          "model.safetensors.index.json",
          '{"weight_map":{"a":"../source/model-00001-of-00002.safetensors"}}',
        ),
    },
    {
      name: "a tensor in two shards",
      says: /embed_tokens\.weight twice: in model-00001.* and in model-00002/,
      shards: 2,
      damage: (source) => writeShard(join(source, SECOND_SHARD), dense.tensors),
    },
    {
      name: "a tensor twice in a header",
      says: /holds the tensor a twice/,
      damage: rawShard(`{"a":${entry(0, 4)},"a":${entry(0, 4)}}`, 4),
    },
    {
      name: "overlapping tensors",
      says: /an overlap before b/,
      damage: rawShard(`{"a":${entry(0, 4)},"b":${entry(2, 6)}}`, 6),
    },
    {
      name: "a tensor that its shard lacks",
      says: /lacks the tensor model\.layers/,
      shards: 2,
      damage: (source) =>
        writeShard(join(source, SECOND_SHARD), dense.tensors.slice(-1)),
    },
    {
      name: "a shape that its bytes do not fill",
      says: /gives a the shape \[2\] of BF16, which does not fit its 6 bytes/,
      damage: rawShard(`{"a":${entry(0, 6)}}`, 6),
    },
    {
      name: "a flat projection",
      says: /q_proj\.weight in .* has the shape \[65536\][^]*Gather the weights/,
      model: withTensor(Q_PROJ, () => ({ shape: [65_536] })),
    },
    {
      name: "a projection of integers",
      says: /q_proj\.weight is I16/,
      model: withTensor(Q_PROJ, () => ({ dtype: "I16" })),
    },
    {
      name: "a NaN",
      says: /q_proj\.weight in model\.safetensors holds a NaN/,
      model: withLastValue(Q_PROJ, 0x7fc0),
    },
    {
      name: "an infinity in a copied tensor of the last shard",
      says: /lm_head\.weight in model-00002.* infinity/,
      shards: 2,
      model: withLastValue("lm_head.weight", 0xff80),
    },
    {
      name: "a NaN in the mode none",
      says: /q_proj\.weight .* NaN/,
      args: ["none"],
      model: withLastValue(Q_PROJ, 0x7fc0),
    },
    {
      name: "a group that does not divide",
      says: /Groups of 128 .*q_proj\.weight \(shape \[256, 576\]\)\.\nUse the group size 64/,
      args: ["w4a16", "--group-size", "128"],
      model: describeModel({ ...DENSE, hidden: 576 }),
    },
    {
      name: "no group that divides",
      says: /Groups of 32 .*\nUse the mode fp8/,
      args: ["w4a16"],
      model: describeModel({ ...DENSE, hidden: 100 }),
    },
    {
      name: "blocks that GPUs would split",
      says: /Blocks of 128 do not divide .* over 2 GPUs/,
      args: ["fp8-block", "--gpus", "2"],
    },
    {
      name: "pickle-only weights",
      says: /only as a pickle \(pytorch_model\.bin\)/,
      damage: replaceWeights({ "pytorch_model.bin": "" }),
    },
    {
      name: "an unknown architecture",
      says: /cannot quantize FalconForCausalLM/,
      model: { ...dense, config: { architectures: ["FalconForCausalLM"] } },
    },
    {
      name: "gpt-oss",
      says: /cannot quantize gpt_oss[^]*Use the mode none, or/,
      model: { ...dense, config: { model_type: "gpt_oss" } },
    },
    {
      name: "no config",
      says: /has no config\.json/,
      damage: (source) => rmSync(join(source, "config.json")),
    },
  ];

  test.each(cases)(
    "is refused for $name, and leaves nothing",
    async ({
      says,
      model,
      shards,
      args: [mode = "fp8", ...more] = [],
      damage,
    }) => {
      const { source, out, quantize } = setUp(model, shards);
      damage?.(source);
      const { status, stderr } = await quantize(mode, ...more);
      expect(stderr).toMatch(says);
      expect(status).toBe(1);
      expect(existsSync(out) ? readdirSync(out) : []).toEqual([]);
    },
  );
});

describe("the output folder", () => {
  test("is left alone if it holds the same weights, and repaired if a file is gone or damaged", async () => {
    const { out, quantize } = setUp();
    await quantize("fp8");
    const before = digestTensors(out);
    expect((await quantize("fp8")).stdout).toContain("Already in");
    rmSync(join(out, "model.safetensors"));
    expect((await quantize("fp8")).stdout).toContain("Written to");
    writeFile(
      out,
      "model.safetensors",
      readFileSync(join(out, "model.safetensors")).fill(0, 5000, 6000),
    );
    expect((await quantize("fp8")).stdout).toContain("Written to");
    expect(digestTensors(out)).toEqual(before);
  });

  test("is not overwritten by another mode, or by a source of the same size", async () => {
    const { source, out, quantize } = setUp();
    await quantize("fp8");
    const before = digestTensors(out);
    expect(await quantize("w4a16")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("already holds other weights"),
    });
    writeModel(source, withLastValue("lm_head.weight", 0x3f80));
    expect(await quantize("fp8")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("already holds other weights"),
    });
    expect(digestTensors(out)).toEqual(before);
  });

  test("cannot be the source", async () => {
    const { source } = setUp();
    const before = digestTensors(source);
    expect(
      await paddock(["quantize", source, "--mode", "fp8", "--out", source]),
    ).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("is not empty"),
    });
    expect(digestTensors(source)).toEqual(before);
  });

  test("accepts a new attempt after a failed or killed one", async () => {
    const { source, out, quantize } = setUp(
      withLastValue("lm_head.weight", 0x7fc0),
      2,
    );
    expect((await quantize("fp8")).status).toBe(1);
    const draft = writeFile(
      out,
      ".partial-99999999-draft",
      "left by a dead process",
    );
    writeModel(source, dense, { shards: 2 });
    expect((await quantize("fp8")).status).toBe(0);
    expect(existsSync(draft)).toBe(false);
  });

  test("is claimed by only one of two concurrent runs with different modes", async () => {
    const { out, quantize, read } = setUp();
    const results = await Promise.all([quantize("fp8"), quantize("fp8-block")]);
    expect(new Set(results.map(({ status }) => status))).toEqual(
      new Set([0, 1]),
    );
    const golden = JSON.parse(
      readFileSync("test/golden/weights/dense-BF16.json", "utf8"),
    );
    expect(digestTensors(out)).toEqual(
      golden[JSON.parse(read("paddock.json")).recipe.mode],
    );
  });

  test("is finished by the same job after an interruption, and by no other", async () => {
    const { out, quantize } = setUp(dense, 2);
    await quantize("fp8");
    ["paddock.json", "config.json", SECOND_SHARD].forEach((name) =>
      rmSync(join(out, name)),
    );
    expect(await quantize("w4a16")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("unfinished"),
    });
    expect((await quantize("fp8")).stdout).toContain("Written to");
  });

  test.each(["s3:/bucket/x", "gs://bucket/x"])("cannot be %s", async (out) => {
    expect(
      await paddock([
        "quantize",
        setUp().source,
        "--mode",
        "fp8",
        "--out",
        out,
      ]),
    ).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("Name a folder or an s3:// URL"),
    });
  });

  test("accepts two concurrent runs of the same job", async () => {
    const { out, quantize } = setUp(dense, 2);
    expect(await Promise.all([quantize("fp8"), quantize("fp8")])).toMatchObject(
      [{ status: 0 }, { status: 0 }],
    );
    expect(digestTensors(out)).toEqual(
      JSON.parse(readFileSync("test/golden/weights/dense-BF16.json", "utf8"))
        .fp8,
    );
  });
});
