import { readFileSync } from "node:fs";
import { mapValues, pickBy, range } from "es-toolkit";
import * as fc from "fast-check";
import { assert, describe, expect, test } from "vitest";
import { decodeText } from "#base/documents/read-text.ts";
import type { ModelDefaults } from "#model/prompt/model-defaults.ts";
import { PRESETS } from "#model/prompt/presets.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { withModelDefaults } from "#spec/submission/defaults.ts";
import { idStem } from "#spec/submission/id.ts";
import { readSubmission } from "#spec/submission/read-submission.ts";

const settings = settingsSchema.parse({});
const MODEL = "model_repo: Org/Model\n";
const TOKEN = `hf_${"aB3".repeat(11)}c`;

function read(content: string | Uint8Array) {
  return readSubmission(decodeText(Buffer.from(content)), settings);
}

function errorsOf(content: string | Uint8Array) {
  return read(content).errors.map(
    ({ line, column, message }) => `${line}:${column} ${message}`,
  );
}

function fingerprintOf(content: string) {
  const { value, errors } = read(content);
  expect(errors).toEqual([]);
  return value?.fingerprint;
}

test("a file with only model_repo leaves the prompt and the sampling to the model", () => {
  expect(read(MODEL).value?.submission).toEqual({
    submission_type: "basic",
    model_repo: "Org/Model",
    revision: "main",
    quantization: {},
    reward_model: "default",
    generation_params: { presence_penalty: 0, frequency_penalty: 0 },
    formatter: { truncate_by_message: false },
    serving: { replicas: 1, vllm_args: {} },
    stress: {
      requests: 30,
      timeout_s: 20,
      load: { mode: "concurrency", requests: 32 },
      limits: {},
    },
    active: true,
    pinned: false,
  });
});

const INSTRUCT: ModelDefaults = {
  sampling: {
    temperature: 0.6,
    top_p: 0.95,
    top_k: 20,
    min_p: 0.05,
    repetition_penalty: 1.1,
  },
  template: { reads_tools: false, thinks: "never", opens_thinking: false },
};

function resolved(content: string, model: ModelDefaults) {
  const submission = read(content).value?.submission;
  assert(submission?.submission_type === "basic");
  return withModelDefaults(submission, model);
}

describe("what a file leaves out", () => {
  const penalties = { presence_penalty: 0, frequency_penalty: 0 };

  test("is the model's template and sampling, one candidate, and no stop word or limit", () => {
    expect(resolved(MODEL, INSTRUCT)).toEqual({
      formatter: { preset: "chat_template", truncate_by_message: false },
      generation_params: {
        ...INSTRUCT.sampling,
        ...penalties,
        stopping_words: [],
        best_of: 1,
      },
    });
  });

  test("is pygmalion and neutral sampling, if the model says nothing", () => {
    expect(resolved(MODEL, { sampling: {} })).toEqual({
      formatter: { ...PRESETS.pygmalion, truncate_by_message: false },
      generation_params: {
        temperature: 1,
        top_p: 1,
        top_k: 0,
        min_p: 0,
        ...penalties,
        stopping_words: ["\n"],
        best_of: 1,
      },
    });
  });

  test("gives way to what it writes, zeros and empty lists included", () => {
    const file = `${MODEL}formatter: chatml\ngeneration_params: {temperature: 0, min_p: 0, repetition_penalty: 1.3, stopping_words: []}`;
    expect(resolved(file, INSTRUCT).generation_params).toMatchObject({
      temperature: 0,
      min_p: 0,
      repetition_penalty: 1.3,
      stopping_words: [],
      top_k: 20,
    });
  });

  test("ends a reply at the preset's own end of turn", () => {
    expect(
      mapValues(
        PRESETS,
        (_, name) =>
          resolved(`${MODEL}formatter: ${name}`, INSTRUCT).generation_params
            .stopping_words,
      ),
    ).toEqual({
      pygmalion: ["\n"],
      vicuna: ["</s>"],
      alpaca: ["\n"],
      chatml: ["<|im_end|>"],
      llama3: ["<|eot_id|>"],
      mistral: ["</s>"],
      gemma: ["<end_of_turn>"],
      phi3: ["<|end|>"],
    });
  });

  test.each(["chatml", "{response_template: GO}"])(
    "is never the model's repetition penalty with the formatter %s",
    (formatter) => {
      const { generation_params: params } = resolved(
        `${MODEL}formatter: ${formatter}`,
        INSTRUCT,
      );
      expect([params.temperature, params.repetition_penalty]).toEqual([
        0.6,
        undefined,
      ]);
    },
  );

  test("comes from pygmalion, if it writes one of the five templates", () => {
    expect(
      resolved(`${MODEL}formatter: {response_template: GO}`, INSTRUCT),
    ).toMatchObject({
      formatter: { ...PRESETS.pygmalion, response_template: "GO" },
      generation_params: { stopping_words: ["\n"] },
    });
  });
});

test("ids match Chaiverse's", () => {
  const { pairs } = JSON.parse(readFileSync("test/cases/ids.json", "utf8"));
  for (const { model_repo, id } of pairs) {
    expect(idStem(model_repo)).toBe(id.replace(/_v\d+$/, ""));
  }
  expect(idStem(`Org/${"M".repeat(25)}`)).toBe(`org-${"m".repeat(25)}`);
  expect(idStem(`Org/${"M".repeat(26)}`)).toMatch(/^(?=.{29}$)org-m+_\d+$/);
});

describe("files as people save them", () => {
  const clean = `${MODEL}model_name: Zoë\u00A0👩‍🎨\nquantization: fp8-block\npinned: true\ngeneration_params:\n  top_p: 0.9\n  max_input_tokens: 2048\nformatter:\n  prompt_template: |\n    {prompt}\n    ---\n`;
  const utf16 = (text: string) => Buffer.from(text, "utf16le");

  test.each(
    Object.entries({
      "a BOM": `\uFEFF${clean}`,
      CRLF: clean.replaceAll("\n", "\r\n"),
      CR: clean.replaceAll("\n", "\r"),
      "UTF-16 LE": utf16(`\uFEFF${clean}`),
      "UTF-16 BE": utf16(`\uFEFF${clean}`).swap16(),
      "upper case": clean
        .replace("fp8-block", "FP8_Block")
        .replace("true", "True"),
      "quoted numbers": clean.replace("0.9", '"0.9"').replace("2048", "'2048'"),
      "other spellings": clean
        .replace("0.9", ".90")
        .replace("2048", "2_048.0")
        .replace("true", "yes"),
      "a Hub URL": clean.replace(
        "Org/Model",
        "https://huggingface.co/Org/Model/",
      ),
      "a URL of a file": clean.replace(
        "Org/Model",
        "hf.co/Org/Model/blob/main/config.json?x=1",
      ),
      "document markers and empty sections": `---\n${clean}serving:\nrevision: ~\n...\n`,
      "a merge key": clean.replace(
        "  top_p: 0.9",
        "  <<: {top_p: 0.9, max_input_tokens: 1}",
      ),
    }),
  )("reads %s as the clean file", (_, content) => {
    expect(read(content)).toEqual({
      value: read(clean).value,
      errors: [],
      warnings: [],
    });
  });

  test.each(["1234567", "1e10", "0012", "1.10", "true"])(
    "keeps the revision %s as written",
    (revision) => {
      expect(
        read(`${MODEL}revision: ${revision}`).value?.submission,
      ).toMatchObject({ revision });
    },
  );

  test("reads a template or stopping_words key with no value as empty", () => {
    const { value } = read(
      `${MODEL}formatter:\n  prompt_template:\ngeneration_params:\n  stopping_words:\n`,
    );
    expect(value?.submission).toMatchObject({
      formatter: { prompt_template: "" },
      generation_params: { stopping_words: [] },
    });
  });
});

describe("a header pasted from Chaiverse", () => {
  const pasted = readFileSync("test/cases/pasted-from-chaiverse.yaml", "utf8");

  test("is accepted, with one warning about its result fields", () => {
    const { value, errors, warnings } = read(pasted);
    expect(errors).toEqual([]);
    expect(warnings).toEqual([
      {
        line: 2,
        column: 1,
        message: expect.stringMatching(/^ignored.*submission_id.*win_ratio$/),
      },
    ]);
    expect(value?.submission).toMatchObject({
      developer_uid: "chai_backend_admin",
      generation_params: {
        top_k: 60,
        max_input_tokens: 1500,
        stopping_words: [
          "<|user|>",
          "<|assistant|>",
          "####",
          "<|im_end|>",
          "</s>",
        ],
      },
      formatter: {
        prompt_template: "",
        response_template: "<|assistant|></think>",
        truncate_by_message: true,
      },
    });
  });

  test("cannot contradict itself", () => {
    expect(errorsOf(pasted.replace("best_of: 8", "best_of: 4"))).toEqual([
      "16:10 best_of contradicts generation_params.best_of on line 28; remove this one",
    ]);
  });

  test("a parameter at the top level alone is not lost", () => {
    expect(read(`${MODEL}best_of: 2`).value?.submission).toMatchObject({
      generation_params: { best_of: 2 },
    });
  });

  test("\\n in single quotes is a line break, and an escaped one in double quotes is not", () => {
    const { value, warnings } =
      read(String.raw`${MODEL}generation_params: {stopping_words: ['\n', "\\n"]}
formatter: {bot_template: '{message}\n'}`);
    expect(value?.submission).toMatchObject({
      generation_params: { stopping_words: ["\n", "\\n"] },
      formatter: { bot_template: "{message}\n" },
    });
    expect(warnings).toMatchObject([
      { line: 2, column: 38 },
      { line: 3, column: 27 },
    ]);
  });
});

describe("problems", () => {
  test("are all reported together, in order, each with its position and fix", () => {
    const file = [
      "model_repo: Org/Model",
      "quantization: fp9",
      "temperature: 0.7",
      "generation_params:",
      "  topp: 0.9",
      "  min_p: 2",
      "  top_k: 1.5",
      "  max_tokens: 10",
      "  min_p: 0",
      "formatter:",
      '  bot_template: "{botname}: {message}"',
      "serving: {vllm_args: {trust-remote-code: true}}",
    ];
    expect(errorsOf(file.join("\n"))).toEqual([
      '2:15 quantization.mode is "fp9", but must be one of none, fp8, fp8-block, w4a16, nvfp4 (did you mean fp8?)',
      '3:1 unknown key "temperature"; temperature belongs under generation_params',
      '5:3 unknown key "topp"; did you mean top_p?',
      '6:10 generation_params.min_p is "2", but must be a number from 0 to 1',
      '7:10 generation_params.top_k is "1.5", but must be a whole number of at least -1',
      '8:3 unknown key "max_tokens"; did you mean max_output_tokens?',
      '9:3 duplicate key "min_p", first given on line 6; keep one of them',
      "11:17 unknown placeholder {botname} in bot_template; did you mean {bot_name}?",
      expect.stringMatching(
        /^12:23 the vLLM flag "trust-remote-code" is not allowed/,
      ),
    ]);
  });

  test.each([
    ["", /^1:1 model_repo is missing/],
    ["- a\n- b", /^1:1 the file must be a mapping/],
    ["model_repo: gpt2", /^1:13 .*must be Org\/Model/],
    [
      "model_repo: https://huggingface.co/datasets/Org/Data",
      /^1:13 .*must be Org\/Model/,
    ],
    ["model_repo: [Org/Model]", /^1:13 model_repo is a list/],
    [`${MODEL}subfolder: a/../../b`, /^2:12 .*without \.\./],
    [`${MODEL}best_of: many`, /^2:10 generation_params\.best_of is "many"/],
    [`${MODEL}generation_params: {top_p: 0}`, /above 0 and at most 1/],
    [
      `${MODEL}generation_params: {temperature: "0,7"}`,
      /"0,7", but must be a number/,
    ],
    [`${MODEL}generation_params: {temperature: .inf}`, /must be a number/],
    [
      `${MODEL}generation_params: {stopping_words: [a, ""]}`,
      /^2:41 .*stopping_words\[1\].*not empty/,
    ],
    [
      `${MODEL}generation_params:\n  stopping_words:\n  - ####`,
      /stopping_words\[0\] is missing/,
    ],
    [`${MODEL}formatter: chatlm`, /did you mean chatml/],
    [
      `${MODEL}formatter: {memory_template: "{message}"}`,
      /unknown placeholder \{message\}/,
    ],
    [
      `${MODEL}formatter:\n  response_template: {bot_name}`,
      /is a mapping, but must be text in double quotes/,
    ],
    [
      `${MODEL}formatter: {preset: chat_template, bot_template: "{message}"}`,
      /uses the model's own template/,
    ],
    [
      `${MODEL}quantization: {mode: fp8, group_size: 64}`,
      /only w4a16 has a group_size/,
    ],
    [
      `${MODEL}quantization: {mode: w4a16, group_size: 48}`,
      /must be 32, 64 or 128/,
    ],
    [`${MODEL}quantization: {mode: none, engine: native}`, /uses no engine/],
    [
      "model_repo: https://huggingface.co/Org/Model/tree/v1\nrevision: v2",
      /^2:11 revision contradicts the URL/,
    ],
    ["model_repo: ./model\nrevision: v2", /a folder has no revisions/],
    [
      `${MODEL}submission_type: blend\nmembers: [{id: a_v1}, {id: b_v1}]`,
      /a blend takes model_repo from its members/,
    ],
    [
      "submission_type: blend\nmembers: [{id: a_v1}, {id: a_v1}]",
      /a_v1 is listed twice/,
    ],
    [
      "submission_type: blend\nreward_model: other\nmembers: [{id: a_v1}, {id: b_v1}]",
      /a blend takes reward_model from its members/,
    ],
    ["submission_type: blend", /a blend needs members/],
    [`${MODEL}serving: {cluster: defualt}`, /did you mean default/],
    [
      `${MODEL}serving: {vllm_args: {max-num-seqs: lots}}`,
      /must be a whole number/,
    ],
    [
      `${MODEL}serving: {context: 63}`,
      /serving\.context is "63", but must be a whole number from 64/,
    ],
    [`${MODEL}serving: {max_model_len: 4096}`, /did you mean context/],
    [
      `${MODEL}serving: {tool_parser: "a --b"}`,
      /the name of a parser in vLLM, or none/,
    ],
    [`${MODEL}stress: {timeout_s: 601}`, /at most 600/],
    [`${MODEL}stress:\n\trequests: 3`, /^3:1 .*indent with spaces/],
    [`${MODEL}---\n${MODEL}`, /several YAML documents/],
    [`${MODEL}model_name: *smiles*`, /is an alias/],
    [`${MODEL}__proto__: {pinned: true}`, /cannot be a key/],
    ["```yaml\nmodel_repo: Org/Model\n```", /^1:1 .*Markdown code fence/],
    [`${MODEL}stress:\n\u00A0 requests: 3`, /^3:1 .*no-break space/],
    ["model_repo:\u00A0Org/Model", /^1:12 .*no-break space/],
    [`${MODEL}formatter:\n  response_template: “Bot:”`, /^3:22 .*curly quotes/],
    [`${MODEL}constructor: x`, /unknown key "constructor"/],
  ])("%j has one error", (content, says) => {
    expect(errorsOf(content)).toEqual([expect.stringMatching(says)]);
    expect(read(content).value).toBeUndefined();
  });

  test("a file in another encoding is rejected, not decoded by guessing", () => {
    expect(
      errorsOf(Buffer.from(`${MODEL}model_name: Zoë\n`, "latin1")),
    ).toEqual([expect.stringMatching(/^2:15 .*save the file as UTF-8/)]);
    expect(errorsOf(Buffer.from(MODEL, "utf16le"))).toEqual([
      expect.stringMatching(/^1:2 .*save the file as UTF-8/),
    ]);
  });

  test.each([
    `${MODEL}hf_token: ${TOKEN}`,
    `${MODEL}# ${TOKEN}`,
    `${MODEL}${TOKEN}: 1`,
    `${MODEL}model_name: ${TOKEN}`,
    `${MODEL}revision: "${TOKEN}`,
    `model_repo: https://ada:${TOKEN}@huggingface.co/Org/Model`,
  ])("a token is refused and never echoed (%#)", (content) => {
    const reading = read(content);
    expect(reading.errors).toContainEqual(
      expect.objectContaining({
        message: expect.stringContaining("access token"),
      }),
    );
    expect(JSON.stringify(reading)).not.toContain("aB3");
  });

  test("a file may have 256 KiB and no more", () => {
    expect(errorsOf(`${MODEL}#`.padEnd(256 * 1024, "x"))).toEqual([]);
    expect(errorsOf(`${MODEL}#`.padEnd(256 * 1024 + 1, "x"))).toEqual([
      expect.stringContaining("256 KiB"),
    ]);
  });

  test.each(
    Object.entries({
      aliases: `a0: &a0 [x, x]\n${Array.from({ length: 40 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]`).join("\n")}`,
      "a long text under many aliases": `a: &a ${"x".repeat(100_000)}\nb: [${"*a, ".repeat(5000)}]`,
      "an alias within itself": "a: &a [*a]",
      nesting: "[".repeat(100_000),
    }),
  )("a file that grows too large through %s gets one error", (_, content) => {
    expect(errorsOf(content)).toEqual([
      expect.stringContaining("nests too deeply or expands"),
    ]);
  });

  test("random edits never make the reader throw, or reject a file without an error", () => {
    const valid = readFileSync("test/cases/pasted-from-chaiverse.yaml", "utf8");
    const edit = fc.tuple(
      fc.nat(valid.length),
      fc.nat(12),
      fc.constantFrom(
        ..."{}[]:,'\"\n\t#&*!|>-?\\ ".split(""),
        "\n  ",
        "null",
        "<<: ",
      ),
    );
    fc.assert(
      fc.property(fc.array(edit, { maxLength: 4 }), (edits) => {
        const { value, errors } = read(
          edits.reduce(
            (text, [at, cut, put]) =>
              text.slice(0, at) + put + text.slice(at + cut),
            valid,
          ),
        );
        expect(value === undefined).toBe(errors.length > 0);
      }),
      { seed: 1, numRuns: 400 },
    );
  });
});

describe("the fingerprint", () => {
  const base = `${MODEL}generation_params: {top_p: 0.9, stopping_words: [a, b]}\n`;

  const FORMER = {
    temperature: 1,
    top_p: 1,
    min_p: 0,
    top_k: 40,
    repetition_penalty: 1,
    stopping_words: ["\n"],
    max_input_tokens: 1024,
    max_output_tokens: 64,
    best_of: 8,
  };
  const writtenOut = (lines: string, params = {}) =>
    `${MODEL}${lines}\ngeneration_params: ${JSON.stringify({ ...FORMER, ...params })}`;

  // Release 0.1.0 gave these, with or without the former defaults written out.
  test.each([
    [
      writtenOut("formatter: pygmalion"),
      "c3647e1d649c0f2fabe49df84d9091c4b9a56718dd92874cbb24afbee77ead0b",
    ],
    [
      writtenOut("formatter: pygmalion", {
        repetition_penalty: undefined,
        stopping_words: undefined,
      }),
      "c3647e1d649c0f2fabe49df84d9091c4b9a56718dd92874cbb24afbee77ead0b",
    ],
    [
      writtenOut("formatter: chatml"),
      "b137855d75c265d2046b8d00e7d108f708135f69cc42085da68fab8bd4dc0529",
    ],
    [
      writtenOut("formatter: chat_template"),
      "153671e82d8da7d0caa37b138dce940f1f6570bbbe2b69f45b1318c0080a890d",
    ],
    [
      writtenOut("thinking: true"),
      "714ae3f37ec083c06f65b02c0613f4cdfbc542e3b28606b873ce5e5b9ded293c",
    ],
    [
      writtenOut("thinking: true", { max_thinking_tokens: 1024 }),
      "714ae3f37ec083c06f65b02c0613f4cdfbc542e3b28606b873ce5e5b9ded293c",
    ],
    [
      writtenOut("quantization: w4a16\nformatter: chatml", {
        top_p: 0.9,
        stopping_words: ["a", "b"],
      }),
      "556ea8e7b589df8dd6dee99b508a86f30e49c3ecb04902f138c0dd985d017e2c",
    ],
    [
      readFileSync("test/cases/pasted-from-chaiverse.yaml", "utf8"),
      "939dc8250aac7f411e3a6a541439cf47e489dadf6e48d644e6620ff39089bf09",
    ],
  ])(
    "of a file that writes its values out never changes (%#)",
    (content, fingerprint) => {
      expect(fingerprintOf(content)).toBe(fingerprint);
    },
  );

  test("of a file that leaves its values to the model never changes", () => {
    expect([MODEL, `${MODEL}formatter: chatml`].map(fingerprintOf))
      .toMatchInlineSnapshot(`
      [
        "d48f2e2a26317e4f2c2b9bba4f3754d50840a08d96bbcbed45f793e13a1f57b1",
        "0b0868f11091254a1dc2ac9a5fcbf89c6746cd04377e362658963e620a2c780e",
      ]
    `);
  });

  test("is never shared by files that behave differently", () => {
    const values = { ...FORMER, max_thinking_tokens: 1024 };
    const names = Object.keys(values);
    const behaviours = new Map<unknown, unknown>();
    for (const formatter of ["chat_template", "chatml"]) {
      // Each subset of the values.
      for (const bits of range(2 ** names.length)) {
        const params = pickBy(
          values,
          (_, name) => (bits >> names.indexOf(name)) % 2 === 1,
        );
        const file = `${MODEL}thinking: true\nformatter: ${formatter}\ngeneration_params: ${JSON.stringify(params)}`;
        const { formatter: format, generation_params: all } = resolved(
          file,
          INSTRUCT,
        );
        const behaviour = {
          format,
          ...all,
          repetition_penalty: all.repetition_penalty ?? 1,
          max_thinking_tokens:
            all.max_thinking_tokens ?? (all.max_output_tokens && 1024),
        };
        const fingerprint = fingerprintOf(file);
        expect(behaviours.get(fingerprint) ?? behaviour).toEqual(behaviour);
        behaviours.set(fingerprint, behaviour);
      }
    }
  });

  test.each([
    `# Why\ngeneration_params:\n  stopping_words: [b, a, b]\n  top_p: "0.90"\nmodel_repo: https://huggingface.co/Org/Model`,
    `${base}model_name: x\ndeveloper_uid: y\npinned: true\nactive: false\nserving: {gpus: 2}\nstress: {requests: 5}`,
    `${base}revision: main\nformatter: chat_template\nreward_model: default\nbest_of: 1\nsubfolder: ./`,
    `${base}serving: {context: 4096, tool_parser: hermes, reasoning_parser: none}`,
  ])("ignores edits that do not affect replies (%#)", (content) => {
    expect(fingerprintOf(content)).toBe(fingerprintOf(base));
  });

  test("differs for each edit that affects replies", () => {
    const additions = [
      "",
      "revision: v2",
      "subfolder: a",
      "quantization: fp8",
      "quantization: w4a16",
      "quantization: {mode: w4a16, group_size: 64}",
      "formatter: chatml",
      "formatter: pygmalion",
      "thinking: true",
      "formatter: {truncate_by_message: true}",
      "reward_model: other",
      "best_of: 4",
    ];
    const files = [
      ...additions.map((line) => base + line),
      base.replace("Model", "Other"),
      base.replace("0.9", "0.8"),
    ];
    expect(new Set(files.map(fingerprintOf)).size).toBe(files.length);
  });

  test("does not depend on the operator's settings", () => {
    expect(
      readSubmission(base, settingsSchema.parse({ quantization: "w4a16" }))
        .value?.fingerprint,
    ).toBe(fingerprintOf(base));
  });
});
