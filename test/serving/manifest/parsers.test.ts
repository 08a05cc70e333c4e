import { describe, expect, test } from "vitest";
import { traitsOf } from "#model/prompt/chat-template.ts";
import {
  parsersIn,
  takesThinkingBudget,
  withParsers,
} from "#serving/manifest/parsers.ts";

const TOOLS = "{{ tools }}";
const HERMES = `${TOOLS}<tool_call>{"name": "f", "arguments": {}}</tool_call>`;
const XML = "<tool_call><function=f><parameter=p>";
const R1 = "function<｜tool▁sep｜>f\n```json";
const LLAMA = "<|start_header_id|>ipython";

/** Each row has only the parts of a family's template that tell it from its neighbours. */
test.each([
  ["gpt-oss", "<|channel|>", "openai", "openai_gptoss"],
  ["Gemma 4", "<|tool_call>", "gemma4", "gemma4"],
  ["Kimi K2", "<|tool_calls_section_begin|>", "kimi_k2", "kimi_k2"],
  ["MiniMax M2", "<minimax:tool_call>", "minimax_m2", "minimax_m2"],
  ["Seed-OSS", "<seed:tool_call><parameter=p>", "seed_oss", "seed_oss"],
  ["DeepSeek V3.2", "<｜DSML｜function_calls>", "deepseek_v32", "deepseek_v3"],
  ["DeepSeek V4", "<｜DSML｜tool_calls>", "deepseek_v4", "deepseek_v4"],
  ["DeepSeek R1", R1, "deepseek_v3", "deepseek_r1"],
  ["R1 with a switch", `${R1} enable_thinking`, "deepseek_v3", "deepseek_v3"],
  ["DeepSeek V3.1", "f<｜tool▁sep｜>{}", "deepseek_v31", "deepseek_v3"],
  [
    "Nemotron 3",
    `truncate_history_thinking ${XML}`,
    "qwen3_coder",
    "nemotron_v3",
  ],
  ["Qwen3.5", XML, "qwen3_coder", "qwen3"],
  ["GLM 4.7", "[gMASK]<tool_call>{function-name}<arg_key>", "glm47", "glm45"],
  ["GLM 4.5", "[gMASK]<tool_call>{function-name}\n<arg_key>", "glm45", "glm45"],
  ["Qwen3", HERMES, "hermes", "qwen3"],
  ["a template with escaped quotes", JSON.stringify(HERMES), "hermes", "qwen3"],
  [
    "Llama 4",
    "<|header_start|>ipython [func_name1(",
    "llama4_pythonic",
    "qwen3",
  ],
  ["Llama 3.1", `${LLAMA} "parameters": dictionary`, "llama3_json", "qwen3"],
  ["Mistral", "[TOOL_CALLS]", "mistral", "mistral"],
])("the parsers for %s", (_, marks, tool_parser, reasoning_parser) => {
  const template = TOOLS + marks;
  const chosen = (thinkingToken?: string) =>
    parsersIn(withParsers([], {}, { template, thinkingToken }));
  expect(chosen("</think>")).toEqual({ tool_parser, reasoning_parser });
  expect(chosen()).toEqual({ tool_parser });
});

test.each([
  ["Functionary", `${TOOLS}${LLAMA} <function=f>{}</function>`],
  ["MiniMax M3", `${TOOLS}<tool_call><invoke name="f">`],
  ["Apriel", `${HERMES}<tool_calls>[]</tool_calls>`],
  ["Llama 3.2 with calls in Python", `${TOOLS}${LLAMA} [func_name1(`],
  ["another family with GLM's tags", `${TOOLS}<tool_call>f<arg_key>`],
  ["a template that ignores tools", HERMES.replace(TOOLS, "")],
])("%s gets no parser rather than a wrong one", (_, template) => {
  expect(withParsers([], {}, { template })).toEqual([]);
});

describe("the table gives way", () => {
  const QWEN = { template: HERMES, thinkingToken: "</think>" };

  test("to the file's parsers, and to none", () => {
    const serving = { tool_parser: "xlam", reasoning_parser: "none" };
    expect(withParsers([], serving, QWEN)).toEqual([
      "--enable-auto-tool-choice",
      "--tool-call-parser=xlam",
      "--tool-strict-level=parameter",
    ]);
  });

  test("to the file's own flags", () => {
    const flags = ["--tool-call-parser=xlam", "--reasoning-parser=olmo3"];
    expect(withParsers(flags, {}, QWEN)).toEqual(flags);
  });
});

test.each([
  ["v0.9.2", false],
  ["v0.31.0", false],
  ["v0.32.0", true],
  ["latest", true],
])("the image %s gets --tool-strict-level: %s", (tag, isStrict) => {
  const flags = withParsers([], {}, { template: HERMES }, `vllm:${tag}`);
  expect(flags.includes("--tool-strict-level=parameter")).toBe(isStrict);
});

test("a thinking budget goes only to a parser with which vLLM takes one", () => {
  const parsers = ["qwen3", "deepseek_v3", "openai_gptoss", undefined];
  expect(parsers.filter(takesThinkingBudget)).toEqual(["qwen3"]);
});

test.each([
  [
    "Qwen3",
    "{% if not enable_thinking %}<think></think>{% endif %}",
    "on_request",
    false,
  ],
  [
    "DeepSeek V3.1",
    "{%- if thinking %}<think>{% else %}</think>{% endif %}",
    "on_request",
    true,
  ],
  ["DeepSeek R1", "<think>\n", "always", true],
  ["gpt-oss", "{# <|channel|>analysis #}assistant", "always", false],
  ["Seed-OSS", "{# <seed:think></seed:think> #}assistant", "always", false],
  ["Kimi K2 Thinking", "<|im_middle|>{# <think></think> #}", "always", false],
  [
    "Kimi with a switch",
    "<|im_middle|><think>{% if not thinking %}</think>{% endif %}",
    "on_request",
    true,
  ],
  [
    "Ministral Reasoning",
    "HOW YOU SHOULD THINK: [THINK][/THINK]{# if it has thinking #}",
    "always",
    false,
  ],
  [
    "one that only drops earlier thinking",
    "{{ messages[0].content.split('</think>')[-1] }}",
    "never",
    false,
  ],
  [
    "one that cannot be rendered",
    "{{ 1 | unknown }}{% if enable_thinking %}</think>{% endif %}",
    "on_request",
    true,
  ],
])("when %s thinks", (_, chatTemplate, thinks, opens_thinking) => {
  expect(traitsOf({ chatTemplate, specialTokens: {} })).toMatchObject({
    thinks,
    opens_thinking,
  });
});
