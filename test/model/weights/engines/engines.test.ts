// The checks before a Python engine starts. The slow suite runs the engines themselves.

import { existsSync, mkdirSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { withScratch } from "#base/io/scratch.ts";
import { ENGINE_VERSIONS } from "#model/weights/recipe/recipe.ts";
import { startHub } from "../../../support/hub.ts";
import { DENSE, describeModel, writeModel } from "../../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../../support/paddock.ts";
import { writeTokenizer } from "../../../support/tokenizer.ts";

const LINES =
  '{"text": "Grüße"}\n{"messages": [{"role": "user", "content": "Hi"}]}\n';

async function render(
  quantization: string,
  calibration: string | Buffer = LINES,
  architecture = "LlamaForCausalLM",
) {
  const cwd = scratchFolder();
  const { config, tensors } = describeModel(DENSE);
  writeTokenizer(
    writeModel(join(cwd, "model"), {
      tensors,
      config: { ...config, architectures: [architecture] },
    }),
  );
  writeFile(cwd, "data.jsonl", calibration);
  writeFile(
    cwd,
    "a.yaml",
    `model_repo: ./model\nquantization: {${quantization}}`,
  );
  const result = await paddock(["render", "a.yaml", "--json"], { cwd });
  return { ...result, weights: JSON.parse(result.stdout || "{}").weights };
}

const GPTQ = "mode: w4a16, engine: llm-compressor, calibration: data.jsonl";

test("the engine versions in weights' names match the pinned requirements", () => {
  expect(
    readFileSync(
      "actions/lib/model/weights/engines/quantizers.txt",
      "utf8",
    ).split("\n"),
  ).toEqual(
    expect.arrayContaining([
      ENGINE_VERSIONS["llm-compressor"],
      ENGINE_VERSIONS["auto-round"],
    ]),
  );
});

test("the weights' name depends on engine, method and data, but not on the data's encoding", async () => {
  const resaved = Buffer.from(
    `\uFEFF${LINES.replaceAll("\n", "\r\n\r\n")}`,
    "utf16le",
  );
  const [gptq, same, ...others] = await Promise.all([
    render(GPTQ),
    render(`${GPTQ}, method: GPTQ`, resaved),
    render(GPTQ, '"other"'),
    render(`${GPTQ}, method: awq`),
    render("mode: w4a16, engine: auto-round, calibration: data.jsonl"),
    render("mode: w4a16"),
  ]);
  expect(gptq.weights.recipe.engine).toMatchObject({
    name: "llm-compressor",
    method: "gptq",
    calibration: { samples: 256 },
    zero_points: true,
  });
  expect(same.weights).toEqual(gptq.weights);
  expect(
    new Set([gptq, ...others].map(({ weights }) => weights.name)).size,
  ).toBe(5);
});

test.each([
  [GPTQ, 1000, "With about 1,000 tokens of calibration, llm-compressor"],
  [GPTQ, 40_000, undefined],
  [
    GPTQ.replace("data.jsonl", "{file: data.jsonl, samples: 2}"),
    40_000,
    "With about 2,048 tokens of calibration, llm-compressor",
  ],
  [GPTQ.replace("llm-compressor", "auto-round"), 10_000, undefined],
  ["mode: w4a16, engine: auto-round", 0, "With no calibration, auto-round"],
])(
  "%s, on %d tokens, is compared with the default method",
  async (quantization, tokens, warning) => {
    const { stderr } = await render(
      quantization,
      JSON.stringify("word".repeat(tokens)),
    );
    expect(
      /With .*(?= is likely to do more damage than the default method, balanced)/.exec(
        stderr,
      )?.[0],
    ).toBe(warning);
  },
);

test("nvfp4 comes from llm-compressor, with or without calibration", async () => {
  const [plain, calibrated] = await Promise.all([
    render("mode: nvfp4"),
    render("mode: nvfp4, calibration: data.jsonl"),
  ]);
  const engine = { name: "llm-compressor", method: "rtn" };
  expect(plain.weights.recipe).toEqual({ mode: "nvfp4", engine });
  expect(calibrated.weights.recipe.engine).toMatchObject({
    ...engine,
    calibration: { samples: 256 },
  });
});

test("an architecture that the native engine lacks is sized for llm-compressor", async () => {
  const [native, python, known] = await Promise.all([
    render("mode: fp8", LINES, "OlmoForCausalLM"),
    render("mode: fp8, engine: llm-compressor", LINES, "OlmoForCausalLM"),
    render("mode: fp8"),
  ]);
  expect(native.stderr).toContain("Use the engine llm-compressor");
  expect(python.weights.bytes).toBe(known.weights.bytes);
});

test.each([
  [
    "mode: w4a16, calibration: data.jsonl",
    LINES,
    /native engine uses no calibration/,
  ],
  [
    "mode: w4a16, engine: llm-compressor, method: awq",
    LINES,
    /awq needs a calibration file/,
  ],
  ["mode: fp8, engine: auto-round", LINES, /only with the mode w4a16/],
  [
    "mode: fp8, method: balanced",
    LINES,
    /balanced works only with the mode w4a16/,
  ],
  [`${GPTQ}, method: balanced`, LINES, /only the engine native has balanced/],
  [
    "mode: w4a16, method: gptq",
    LINES,
    /only the engine llm-compressor has gptq/,
  ],
  ["mode: none, method: rtn", LINES, /the mode none has no methods/],
  ["mode: nvfp4, engine: native", LINES, /only llm-compressor makes nvfp4/],
  ["mode: nvfp4, group_size: 32", LINES, /only w4a16 has a group_size/],
  [`${GPTQ}, iterations: 5`, LINES, /only auto-round/],
  [GPTQ.replace("data", "absent"), LINES, /There is no file absent.jsonl/],
  [GPTQ, "\n", /data.jsonl is empty/],
  [GPTQ, `${LINES}{"text": "cut`, /Line 3 of data.jsonl is not valid JSON/],
  [
    GPTQ,
    '{"question": "a"}',
    /Line 1 of data.jsonl is invalid: it has neither a text nor messages/,
  ],
])("%s is refused (%#)", async (quantization, data, message) => {
  expect(await render(quantization, data)).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(message),
  });
});

test("too little disk fails before anything is installed or read", async () => {
  const cwd = scratchFolder();
  const huge = describeModel({
    ...DENSE,
    layers: 1000,
    hidden: 16_384,
    feedForward: 65_536,
  });
  const { env } = await startHub(
    writeModel(join(cwd, "model"), huge, { shards: 8 }),
    { hashes: false },
  );
  const { status, stderr } = await paddock(
    [
      "quantize",
      "Org/Model",
      "--mode",
      "fp8",
      "--engine",
      "llm-compressor",
      "--out",
      "out",
    ],
    { cwd, env: { ...env, PADDOCK_CACHE: join(cwd, "cache") } },
  );
  expect(status).toBe(3);
  expect(stderr).toMatch(
    /needs [\d.]+ TB of disk in .*\n.*transfer\.scratch_folder/,
  );
  expect(existsSync(join(cwd, "cache"))).toBe(false);
  expect(readdirSync(join(cwd, "out"))).toEqual([]);
});

test("the scratch folder of a killed run is removed by the next", async () => {
  const parent = scratchFolder();
  const own = await withScratch(parent, 1, async (folder) => folder);
  const [dead, living] = [own.replace(`-${process.pid}-`, "-99999999-"), own];
  [dead, living].forEach((folder) => mkdirSync(folder));
  await withScratch(parent, 1, async () => undefined);
  expect([existsSync(dead), existsSync(living)]).toEqual([false, true]);
});
