import { cpSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loraOf, writeAdapter } from "../../support/adapters.ts";
import { startHub } from "../../support/hub.ts";
import { DENSE, describeModel, writeModel } from "../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const CHATML =
  "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";

async function setUp(chat_template: string | null = CHATML, config = {}) {
  const cwd = scratchFolder();
  const model = describeModel(DENSE);
  const repo = writeModel(join(cwd, "My Model"), {
    ...model,
    config: { ...model.config, ...config },
  });
  const hub = await startHub(
    writeTokenizer(repo, { config: { chat_template } }),
  );
  const run = (...args: string[]) => paddock(args, { cwd, env: hub.env });
  return {
    cwd,
    run,
    read: (file: string) => readFileSync(join(cwd, file), "utf8"),
  };
}

test("new writes only the stop word that the engine would miss, and its file passes the check", async () => {
  const { run, read } = await setUp();
  expect(await run("new", "Org/Model")).toMatchObject({
    status: 0,
    stdout: "submissions/model.yaml\n",
  });
  expect(read("submissions/model.yaml")).toBe(
    "model_repo: Org/Model\ngeneration_params:\n  stopping_words: [<|im_end|>]\n",
  );
  expect(await run("check", "submissions/model.yaml")).toMatchObject({
    status: 0,
  });
});

test.each([
  ["ends its turn with its EOS", CHATML.replace("<|im_end|>", "</s>"), {}],
  ["lists the end of its turn as an EOS", CHATML, { eos_token_id: [257, 259] }],
  ["has no template", null, {}],
])(
  "a model that %s gets no limit, formatter, sampling or stop word",
  async (_, template, generation) => {
    const { cwd, run, read } = await setUp(template);
    writeFile(
      cwd,
      "My Model/generation_config.json",
      JSON.stringify({ temperature: 0.6, ...generation }),
    );
    await run("new", "Org/Model");
    expect(read("submissions/model.yaml")).toBe("model_repo: Org/Model\n");
  },
);

test.each([
  [`${CHATML}<think>\n`, {}, "thinking: true\n"],
  [CHATML, { architectures: ["NovelForCausalLM"] }, "quantization: none\n"],
])(
  "it follows what is unusual about a model",
  async (template, config, line) => {
    const { run, read } = await setUp(template, config);
    await run("new", "Org/Model");
    expect(read("submissions/model.yaml")).toContain(line);
  },
);

test("a folder's submission goes where it is never deployed", async () => {
  const { run } = await setUp();
  expect((await run("new", "My Model")).stdout).toBe(
    "submissions/examples/my-model.yaml\n",
  );
  expect(
    await run("check", "submissions/examples/my-model.yaml"),
  ).toMatchObject({ status: 0 });
});

test("a checkpoint's file is named after its run too", async () => {
  const { cwd, run } = await setUp();
  cpSync(join(cwd, "My Model"), join(cwd, "run-7/checkpoint-400"), {
    recursive: true,
  });
  expect((await run("new", "run-7/checkpoint-400/")).stdout).toBe(
    "submissions/examples/run-7-checkpoint-400.yaml\n",
  );
});

test("--set writes a file for each combination, and overwrites nothing", async () => {
  const { cwd, run, read } = await setUp();
  const sweep = [
    "new",
    "Org/Model",
    "--json",
    "--set",
    "generation_params.temperature=0.7, 1.0",
    "--set=quantization=fp8,none",
  ];
  const more = [
    "--set",
    "formatter.truncate_by_message=true",
    "--set",
    "model_name=a: #b",
  ];
  const last = writeFile(
    cwd,
    "submissions/model-temperature-1.0-quantization-none.yaml",
    "mine",
  );
  expect(await run(...sweep)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("exists already"),
  });
  expect([
    readFileSync(last, "utf8"),
    existsSync(last.replace("1.0", "0.7")),
  ]).toEqual(["mine", false]);

  sweep[4] = "generation_params.temperature=0.7,1.1";
  const { files } = JSON.parse((await run(...sweep, ...more)).stdout);
  expect(files).toHaveLength(4);
  expect(read(files[0])).toContain("temperature: 0.7\n");
  expect(
    JSON.parse((await run("validate", files[3], "--json")).stdout)[0]
      .submission,
  ).toMatchObject({
    model_name: "a: #b",
    quantization: { mode: "none" },
    formatter: { truncate_by_message: true },
    generation_params: { temperature: 1.1 },
  });
});

test.each([
  [["generation_params.temperature=1,3"], "vLLM refuses every request"],
  [["generation_params.temprature=1"], "did you mean temperature?"],
  [["temperature"], "Write it as FIELD=A,B"],
  [["pinned=true", "pinned=false"], "gives pinned twice"],
  [["serving.replicas=1,2"], "would be the same version"],
  [["model_name=a,A"], "would both be named"],
  [
    ["a=1,2,3,4,5,6,7,8,9", "b=1,2,3,4,5,6,7,8", "c=1,2,3,4"],
    "288 files, over the limit of 256",
  ],
])("--set %j writes nothing", async (sets, says) => {
  const { cwd, run } = await setUp();
  const result = await run(
    "new",
    "Org/Model",
    ...sets.map((set) => `--set=${set}`),
  );
  expect(result).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(says),
  });
  expect(existsSync(join(cwd, "submissions"))).toBe(false);
});

test("a pattern gives a file for each checkpoint of a run, in the order of their steps", async () => {
  const { cwd, run, read } = await setUp(null);
  const factors = loraOf(describeModel(DENSE), 4);
  for (const step of [900, 1000, 50]) {
    writeAdapter(join(cwd, `Run 7/checkpoint-${step}`), factors, {
      base_model_name_or_path: "Org/Model",
      bias: step === 50 ? "all" : "none",
    });
  }
  cpSync(join(cwd, "My Model"), join(cwd, "Run 7/checkpoint-final"), {
    recursive: true,
  });
  writeFile(cwd, "Run 7/checkpoint-900-optimizer/rank-0.pt", "");
  writeFile(cwd, "Run 7/checkpoint-log.txt", "");
  const { stdout, stderr } = await run("new", "Run 7/checkpoint-*", "--json");
  const { files } = JSON.parse(stdout);
  expect(files).toEqual(
    ["step-0050", "step-0900", "step-1000", "checkpoint-final"].map(
      (name) => `submissions/examples/run-7/${name}.yaml`,
    ),
  );
  expect(read(files[1])).toBe(
    "model_repo: ../../../Run 7/checkpoint-900\nadapter: shared\nidle_minutes: 0\n",
  );
  expect(read(files[0]) + read(files[3])).toMatch(
    /^(model_repo: .*\nidle_minutes: 0\n){2}$/,
  );
  expect(stderr).toMatch(
    /Skipped.*900-optimizer[^]*merged, because it trains biases/,
  );
  expect(await run("check", files[1])).toMatchObject({
    status: 0,
    stdout: expect.stringContaining("shared: rank 4"),
  });
});

test.each([
  ["nothing/checkpoint-*", "matches no model"],
  ["Org/Model-*", "matches no model"],
  ["run-*/checkpoint-1", "before its last part"],
])("the pattern %s is refused", async (pattern, says) => {
  const { run } = await setUp();
  expect(await run("new", pattern)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(says),
  });
});
