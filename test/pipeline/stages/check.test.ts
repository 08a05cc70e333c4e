import { join } from "node:path";
import { expect, test } from "vitest";
import { startHub } from "../../support/hub.ts";
import { DENSE, describeModel, writeModel } from "../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

async function check(file: string, settings = "", flags: string[] = []) {
  const cwd = scratchFolder();
  const hub = await startHub(
    writeTokenizer(writeModel(join(cwd, "repo"), describeModel(DENSE))),
  );
  writeFile(cwd, "a.yaml", `model_repo: Org/Model\n${file}`);
  writeFile(cwd, "paddock.yaml", settings);
  return {
    hub,
    ...(await paddock(["check", "a.yaml", ...flags], { cwd, env: hub.env })),
  };
}

test("check shows what a submission would become, from the headers alone", async () => {
  const { hub, stdout } = await check(
    "formatter: chatml\nserving: {gpus: 2, replicas: 3}",
    "clusters: {main: {gpu: {cost_per_hour: 2.5}}}",
  );
  await expect(stdout).toMatchFileSnapshot("../../golden/reports/check.md");
  expect(stdout).toContain("15.00 an hour");
  expect(hub.requests.filter(({ host }) => host === "cdn")).toHaveLength(1);
});

test("a template's token that the tokenizer lacks gets a warning", async () => {
  const { status, stdout } = await check(
    'formatter: {preset: chatml, bot_template: "<|eot_id|>{message}</s>"}',
    "",
    ["--json"],
  );
  expect(status).toBe(0);
  expect(JSON.parse(stdout).warnings).toEqual([
    {
      line: 2,
      column: 1,
      message: expect.stringContaining("tokenizer lacks <|eot_id|>, so"),
    },
  ]);
});

test.each([
  {
    file: "",
    settings: "policy: {hub_owners: [Qwen, meta-llama]}",
    says: /a\.yaml:1:13: .*allows models from Qwen, meta-llama, not from Org/,
  },
  {
    file: "serving: {gpus: 2, replicas: 3}",
    settings: "policy: {max_gpus_per_submission: 4}",
    says: /needs 6 GPUs, .* allows 4/,
  },
  {
    file: "generation_params:\n  temperature: 2.1",
    settings: "",
    says: /a\.yaml:3:\d+: .*vLLM refuses every request with one above 2/,
  },
  {
    file: "max_input_tokens: 40000",
    settings: "",
    says: /has a context of 32768/,
  },
])(
  "check refuses what would fail later: $says",
  async ({ file, settings, says }) => {
    expect(await check(file, settings)).toMatchObject({
      status: 1,
      stdout: expect.stringMatching(says),
    });
  },
);

test("owners are compared as the Hub does, in any letter case", async () => {
  expect(
    (await check("", "policy: {hub_owners: [org], max_gpus_per_submission: 1}"))
      .status,
  ).toBe(0);
});

function folderWith(file: string, shape: object, config = {}) {
  const cwd = scratchFolder();
  writeTokenizer(
    writeModel(join(cwd, "model"), describeModel({ ...DENSE, ...shape })),
    { config },
  );
  writeFile(cwd, "a.yaml", `model_repo: ./model\n${file}`);
  return cwd;
}

async function checkFolder(file: string, shape: object, config = {}) {
  const cwd = folderWith(file, shape, config);
  return JSON.parse(
    (await paddock(["check", "a.yaml", "--json"], { cwd })).stdout,
  );
}

test.each([
  ["formatter: chatml", { vocabulary: 259 }, "<|im_end|>, whose id is 259"],
  [
    "quantization: fp8-block",
    { heads: 3, keyValueHeads: 3 },
    "so vLLM would not start",
  ],
  [
    "thinking: true\nformatter: chatml\nmax_input_tokens: 1024\nmax_output_tokens: 64",
    { context: 2048 },
    "with any thinking, need 2128 tokens",
  ],
  [
    "serving: {context: 4096}",
    { context: 2048 },
    "serving.context is 4096, but",
  ],
  [
    "serving: {context: 1000}\nmax_input_tokens: 990\nmax_output_tokens: 11",
    {},
    "need 1001 tokens, but serving.context is 1000",
  ],
  ["formatter: chat_template", {}, "the model has no chat template"],
])("%j is refused for a model with %j", async (file, shape, says) => {
  expect((await checkFolder(file, shape)).errors).toMatchObject([
    { message: expect.stringContaining(says) },
  ]);
});

test.each([
  [{ tokenizer_class: "LlamaTokenizerFast" }, "may drop the spaces"],
  [
    { chat_template: "{{ messages[-1].content }}<think>\n" },
    "Add thinking: true",
  ],
])("a tokenizer with %j gets a warning", async (config, says) => {
  const { warnings } = await checkFolder(
    "formatter: chat_template",
    {},
    { chat_template: "{{ messages }}", ...config },
  );
  expect(warnings).toMatchObject([{ message: expect.stringContaining(says) }]);
});

const TURNS =
  "{% for m in messages %}[{{ m.role }}] {{ m.content }}</s>{% endfor %}";

/** The report's table, by the first cell of each row. */
async function factsOf(file: string, chat_template = TURNS, generation = {}) {
  const cwd = folderWith(file, {}, { chat_template });
  writeFile(cwd, "model/generation_config.json", JSON.stringify(generation));
  const { status, stdout } = await paddock(["check", "a.yaml"], { cwd });
  const rows = [...stdout.matchAll(/^\| (.*?) +\| (.*?) +\|$/gm)];
  return {
    status,
    stdout,
    ...Object.fromEntries(rows.map(([, name, value]) => [name, value])),
  };
}

test("a file with only model_repo gets the model's template, sampling and context", async () => {
  const generation = {
    temperature: 0.6,
    top_p: 0.95,
    top_k: 20,
    min_p: 0.05,
    repetition_penalty: 1.1,
  };
  const facts = await factsOf("", TURNS, generation);
  expect(facts).toMatchObject({
    status: 0,
    "Sized for": "1 GPU, 32768 tokens of context",
    Formatter: "the model's own template",
    Sampling:
      "`temperature` 0.6 (the model's), `top_p` 0.95 (the model's), `min_p` 0.05 (the model's), `top_k` 20 (the model's), `repetition_penalty` 1.1 (the model's), `best_of` 1",
    Cuts: "nothing. A prompt past the context is refused",
    "Tool parser": "none, so tools are refused",
    "Reasoning parser": "none",
    Leaderboard: "eligible",
    stdout: expect.stringContaining(
      "[user] Thank you. How long will this last?</s>",
    ),
  });
  expect(facts.stdout).not.toContain("⚠️");
});

test("the file's sampling wins, and a value of the model's that vLLM would refuse is left out", async () => {
  expect(
    await factsOf("generation_params: {top_k: 5}", TURNS, {
      temperature: 3,
      top_p: null,
      top_k: 20,
    }),
  ).toMatchObject({
    Sampling: "`temperature` 1, `top_p` 1, `top_k` 5, `best_of` 1",
  });
});

test.each([
  [
    "generation_params: {max_input_tokens: 1000, max_output_tokens: 50, stopping_words: [END]}",
    8192,
    'prompts at 1000 tokens; replies at 50 tokens; replies at `"END"`',
  ],
  ["max_input_tokens: 1000", 32_768, "prompts at 1000 tokens"],
  ["max_output_tokens: 50", 32_768, "replies at 50 tokens"],
  [
    "thinking: true\nmax_output_tokens: 50\nserving: {context: 3000}",
    3000,
    "replies at 50 tokens; thinking at 1024 tokens",
  ],
])(
  "%j gets a context of %i, and its cuts are shown",
  async (file, context, Cuts) => {
    expect(await factsOf(file)).toMatchObject({
      "Sized for": `1 GPU, ${context} tokens of context`,
      Cuts,
    });
  },
);

const HERMES = `{% if tools %}<tool_call>{"arguments": 1}{% endif %}${TURNS}`;

test.each([
  ["", HERMES, "`hermes`", "none"],
  [
    "serving: {tool_parser: hermes, reasoning_parser: qwen3}",
    TURNS,
    "`hermes`, for forced calls only: the template ignores tools",
    "`qwen3`",
  ],
  ["formatter: chatml", HERMES, "none, so tools are refused", "none"],
])(
  "the parsers are shown for %j and the template %j",
  async (file, template, tools, reasoning) => {
    expect(await factsOf(file, template)).toMatchObject({
      "Tool parser": tools,
      "Reasoning parser": reasoning,
    });
  },
);

test("a model without a template gets pygmalion, and a warning unless the file names it", async () => {
  const [bare, named] = await Promise.all(
    ["", "formatter: pygmalion"].map((file) => checkFolder(file, {})),
  );
  expect(bare).toMatchObject({
    warnings: [
      { message: expect.stringContaining("gets the formatter pygmalion") },
    ],
    forecast: {
      prompt: {
        text: expect.stringMatching(
          /^Keeper's Persona: [^]*<START>[^]*\nKeeper:$/,
        ),
      },
    },
  });
  expect(named.warnings).toEqual([]);
});

test("a template that cannot be rendered here costs only the sample prompt", async () => {
  const { status, stdout, Formatter } = await factsOf(
    "",
    "{{ messages | wordcount }}",
  );
  expect([status, Formatter]).toEqual([0, "the model's own template"]);
  expect(stdout).toMatch(
    /cannot render the model's chat template.*So no sample prompt is shown/,
  );
  expect(stdout).not.toContain("A sample conversation");
});

test("the sample has alternating turns if the template refuses a system turn", async () => {
  const chat_template = `{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}${TURNS}`;
  expect(await checkFolder("", {}, { chat_template })).toMatchObject({
    warnings: [],
    forecast: {
      prompt: { text: expect.stringMatching(/^\[user\] Keeper's Persona: /) },
    },
  });
});

test.each([
  ["", [{ message: expect.stringContaining("ends a turn with <|im_end|>") }]],
  ["generation_params: {stopping_words: [<|im_end|>]}", []],
])(
  "an end of turn that the engine would miss, with %j, has the warnings %j",
  async (file, warnings) => {
    const chat_template = TURNS.replace("</s>", "<|im_end|>");
    expect(await checkFolder(file, {}, { chat_template })).toMatchObject({
      warnings,
    });
  },
);
