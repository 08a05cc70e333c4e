import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { prompterOf } from "#model/prompt/build-prompt.ts";
import {
  type Conversation,
  UNNAMED,
  turnsOf,
} from "#model/prompt/conversation.ts";
import { PRESETS } from "#model/prompt/presets.ts";
import { loadTokenizer } from "#model/prompt/tokenizer.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { scratchFolder, writeFile } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const conversation: Conversation = {
  bot_name: "Bo",
  user_name: "Al",
  memory: "A guide.",
  prompt: "A cave.",
  messages: [
    { role: "bot", text: "Watch your step." },
    { role: "user", text: "Is it deep?" },
  ],
};
const WHOLE =
  "Bo's Persona: A guide.\n####\nA cave.\n<START>\nBo: Watch your step.\nAl: Is it deep?\nBo:";
const pygmalion = { ...PRESETS.pygmalion, truncate_by_message: false };

async function tokenizerIn(folder: string) {
  return loadTokenizer(
    await openFolderSource(folder, new AbortController().signal),
  );
}

async function build(
  formatter: typeof pygmalion,
  {
    limit = 1000,
    given = conversation,
    ...options
  }: {
    limit?: number;
    given?: Conversation;
    addsBos?: boolean;
    addsEos?: boolean;
  } = {},
) {
  const tokenizer = await tokenizerIn(writeTokenizer(scratchFolder(), options));
  return (
    await prompterOf(tokenizer)({ conversation: given, formatter, limit })
  ).prompt;
}

test("a prompt is memory, prompt, history and response", async () => {
  expect(await build(pygmalion)).toEqual({
    text: WHOLE,
    tokens: WHOLE.length + 1,
  });
});

test("braces in users' text are kept, and doubled braces in a template become single", async () => {
  const formatter = {
    ...pygmalion,
    memory_template: '{{x}} {"a": 1} {memory}|',
    prompt_template: "",
    response_template: "",
  };
  const given: Conversation = {
    ...conversation,
    memory: "{prompt} $& {{",
    messages: [{ role: "user", text: "{bot_name}" }],
  };
  expect((await build(formatter, { given })).text).toBe(
    '{x} {"a": 1} {prompt} $& {{|Al: {bot_name}\n',
  );
});

describe("truncation", () => {
  test("keeps the end of a huge message before denser ones", async () => {
    const messages: Conversation["messages"] = [
      { role: "bot", text: `${"long ".repeat(20_000)}end` },
      { role: "user", text: "海".repeat(100) },
    ];
    const formatter = { ...PRESETS.chatml, truncate_by_message: false };
    const { text, tokens } = await build(formatter, {
      given: { ...conversation, messages },
    });
    expect([tokens, text]).toEqual([1000, expect.stringContaining("long end")]);
  });

  const exact = WHOLE.length + 1;

  test("leaves a prompt that just fits", async () => {
    expect((await build(pygmalion, { limit: exact })).text).toBe(WHOLE);
  });

  test("cuts the start of the oldest message", async () => {
    expect((await build(pygmalion, { limit: exact - 6 })).text).toBe(
      WHOLE.replace("Watch ", ""),
    );
  });

  test("says how many tokens it cut, and cuts nothing without a limit", async () => {
    const prompter = prompterOf(
      await tokenizerIn(writeTokenizer(scratchFolder())),
    );
    const at = (limit: number) =>
      prompter({ conversation, formatter: pygmalion, limit });
    expect([
      await at(exact - 6),
      await at(exact),
      await at(Infinity),
    ]).toMatchObject([
      { cut: 6 },
      { cut: 0 },
      { cut: 0, prompt: { text: WHOLE } },
    ]);
  });

  test("drops the whole oldest message with truncate_by_message", async () => {
    const { text } = await build(
      { ...pygmalion, truncate_by_message: true },
      { limit: exact - 1 },
    );
    expect(text).toBe(WHOLE.replace("Bo: Watch your step.\n", ""));
  });

  test("keeps the persona and the end of a newest message that is too long", async () => {
    const given: Conversation = {
      ...conversation,
      messages: [{ role: "user", text: `${"x".repeat(500)} the end` }],
    };
    const { text, tokens } = await build(
      { ...pygmalion, truncate_by_message: true },
      { limit: 100, given },
    );
    expect(text).toMatch(
      /^Bo's Persona: A guide\.\n####\nA cave\.\n<START>\nAl: x+ the end\nBo:$/,
    );
    expect(tokens).toBe(100);
  });

  test("shortens a persona that is too long, and not the newest message", async () => {
    const { text } = await build(pygmalion, {
      limit: 100,
      given: { ...conversation, memory: "m".repeat(500) },
    });
    expect(text).toMatch(
      /^Bo's Persona: m+\n####\n\n<START>\nAl: Is it deep\?\nBo:$/,
    );
  });

  test("fails if the templates alone are too long", async () => {
    await expect(build(pygmalion, { limit: 20 })).rejects.toThrow(
      "needs 39 tokens for the shortest prompt, and the limit is 20",
    );
  });

  test("always fits, keeps the newest message's end and splits neither a token nor a character", async () => {
    const tokenizer = await tokenizerIn(writeTokenizer(scratchFolder()));
    const text = fc.string({
      unit: fc.constantFrom("a", " ", "é", "語", "🐎", "{"),
      minLength: 1,
      maxLength: 80,
      size: "max",
    });
    const messages = fc.array(
      fc.record({ role: fc.constantFrom("bot", "user"), text }),
      { minLength: 1, maxLength: 8 },
    );
    await fc.assert(
      fc.asyncProperty(
        fc.record({ memory: text, prompt: text, messages }),
        fc.integer({ min: 70, max: 900 }),
        fc.boolean(),
        async (parts, limit, truncate_by_message) => {
          const { prompt } = await prompterOf(tokenizer)({
            conversation: { ...conversation, ...parts },
            formatter: { ...PRESETS.chatml, truncate_by_message },
            limit,
          });
          const lastCharacter = Array.from(
            parts.messages.at(-1)?.text ?? "",
          ).at(-1);
          expect(
            Buffer.byteLength(
              prompt.text.replaceAll(/<\|im_(start|end)\|>/g, "_"),
            ) + 1,
          ).toBe(prompt.tokens);
          expect(prompt.tokens).toBeLessThanOrEqual(limit);
          expect(
            prompt.text.endsWith(
              `${lastCharacter}<|im_end|>\n<|im_start|>assistant\nBo:`,
            ),
          ).toBe(true);
          expect(prompt.text).toMatch(
            /^(<\|im_start\|>[^<\p{Cs}]*<\|im_end\|>\n)+<\|im_start\|>assistant\nBo:$/u,
          );
        },
      ),
      { seed: 1, numRuns: 150 },
    );
  });
});

test.each([
  { start: "", addsBos: true, text: "", ownPrefix: undefined },
  { start: "<s>", addsBos: true, text: "<s>", ownPrefix: "<s>" },
  { start: "<s><s>", addsBos: true, text: "<s>", ownPrefix: "<s>" },
  { start: "\n<s> <s>", addsBos: true, text: "<s>", ownPrefix: "<s>" },
  { start: "<s>", addsBos: false, text: "<s>", ownPrefix: undefined },
  { start: "<s><s>", addsBos: false, text: "<s>", ownPrefix: undefined },
])(
  "there is one BOS where the template starts with '$start' and addsBos is $addsBos",
  async ({ start, addsBos, text, ownPrefix }) => {
    const formatter = {
      ...pygmalion,
      memory_template: start + pygmalion.memory_template,
    };
    expect(await build(formatter, { addsBos })).toEqual({
      text: text + WHOLE,
      tokens: WHOLE.length + 1,
      ownPrefix,
    });
  },
);

test("a tokenizer that appends EOS is told to add no special tokens", async () => {
  expect(await build(pygmalion, { addsEos: true })).toEqual({
    text: `<s>${WHOLE}`,
    tokens: WHOLE.length + 1,
    ownPrefix: "<s>",
  });
});

describe("the model's own template", () => {
  const turns =
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}";
  const RENDERED =
    "<s>[system] Bo's Persona: A guide.\nA cave.</s>[assistant] Watch your step.</s>[user] Is it deep?</s>[assistant]";
  const folderWith = (chat_template: unknown) =>
    writeTokenizer(scratchFolder(), { config: { chat_template } });
  const render = async (folder: string) =>
    (
      await prompterOf(await tokenizerIn(folder))({
        messages: turnsOf(conversation),
        limit: 1000,
      })
    ).prompt;

  test.each([
    ["a text", turns],
    [
      "a list",
      [
        { name: "tool_use", template: "Tools" },
        { name: "default", template: turns },
      ],
    ],
  ])("is rendered and counted, given as %s", async (_, template) => {
    expect(await render(folderWith(template))).toEqual({
      text: RENDERED,
      tokens: RENDERED.replaceAll(/<\/?s>/g, "_").length,
    });
  });

  test("is taken from chat_template.jinja first", async () => {
    const folder = folderWith(turns);
    writeFile(folder, "chat_template.jinja", "{{ messages[-1].content }}!");
    expect((await render(folder)).text).toBe("Is it deep?!");
  });

  test.each([
    ["{% for", /cannot render the model's chat template/],
    ["{{ raise_exception('Roles must alternate') }}", /Roles must alternate/],
    ["{% macro a() %}{{ a() }}{% endmacro %}{{ a() }}", /call stack/],
    [
      "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
      /timed out/,
    ],
  ])("%s is refused with its cause", async (template, cause) => {
    await expect(render(folderWith(template))).rejects.toThrow(cause);
  });

  test("reaches nothing of JavaScript", async () => {
    const template =
      "{{ messages.constructor }}{{ ''.__proto__ }}{{ process }}{{ range.name }}";
    expect((await render(folderWith(template))).text).toBe("");
  });

  test("gets a memory as it is, unless the character has a name", () => {
    expect(turnsOf({ ...UNNAMED, memory: "Be brief.", messages: [] })).toEqual([
      { role: "system", content: "Be brief." },
    ]);
  });

  test("can get turns that alternate from the user on, with the persona in the first", () => {
    const messages = [
      ...conversation.messages,
      { role: "user", text: "Bo?" } as const,
    ];
    expect(turnsOf({ ...conversation, messages }, true)).toEqual([
      { role: "user", content: "Bo's Persona: A guide.\nA cave." },
      { role: "assistant", content: "Watch your step." },
      { role: "user", content: "Is it deep?\n\nBo?" },
    ]);
  });
});

test("a model without tokenizer.json is refused", async () => {
  await expect(tokenizerIn(scratchFolder())).rejects.toThrow(
    "has no tokenizer.json",
  );
});

test("the count is never below that of the tokenizer's class, which may split a text differently", async () => {
  const countWith = async (tokenizer_class: string) => {
    const folder = writeTokenizer(scratchFolder(), {
      config: { tokenizer_class },
    });
    const definition = JSON.parse(
      readFileSync(`${folder}/tokenizer.json`, "utf8"),
    );
    definition.pre_tokenizer = {
      type: "Sequence",
      pretokenizers: [
        { type: "Digits", individual_digits: true },
        definition.pre_tokenizer,
      ],
    };
    definition.model.vocab["ĊĊ"] = 260;
    definition.model.merges = [["Ċ", "Ċ"]];
    writeFile(folder, "tokenizer.json", JSON.stringify(definition));
    return (await tokenizerIn(folder)).count("a\n\n1");
  };
  expect([
    await countWith("PreTrainedTokenizerFast"),
    await countWith("GPT2Tokenizer"),
  ]).toEqual([3, 4]);
});

test("only a run without spaces is counted in pieces, with a token more for each cut", async () => {
  const tokenizer = await tokenizerIn(writeTokenizer(scratchFolder()));
  const prose = " word".repeat(1000);
  expect(tokenizer.count(`${prose} ${"x".repeat(2100)}${prose}`)).toBe(
    12_101 + 4,
  );
});
