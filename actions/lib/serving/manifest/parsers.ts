// Chooses how vLLM reads a model's tool calls and thinking. One architecture has several formats, so the chat template decides.

import { readsTools } from "#model/prompt/chat-template.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";

/** With these reasoning parsers, vLLM refuses a request that has a thinking_token_budget. */
const TAKE_NO_BUDGET = ["openai_gptoss", "deepseek_v3"];
/** Images with a tag before v0.32 may lack --tool-strict-level. */
const LACKS_STRICT_FLAG = /:v0\.([12]?\d|3[01])\./;

/**
 * The first row whose marks are all in the template applies. Its reasoning parser is for a model that thinks.
 * Families share tags but not formats, and a wrong parser is worse than none, so the marks are narrow.
 */
const PARSERS: [marks: string[], tools: string, reasoning?: string][] = [
  [["<|channel|>"], "openai", "openai_gptoss"],
  [["<|tool_call>"], "gemma4", "gemma4"],
  [["<|tool_calls_section_begin|>"], "kimi_k2", "kimi_k2"],
  [["<minimax:tool_call>"], "minimax_m2", "minimax_m2"],
  [["<seed:tool_call>"], "seed_oss", "seed_oss"],
  [["｜DSML｜", "function_calls>"], "deepseek_v32", "deepseek_v3"],
  [["｜DSML｜", "tool_calls>"], "deepseek_v4", "deepseek_v4"],
  // With thinking off, deepseek_r1 would take the whole answer for thinking.
  [
    ["<｜tool▁sep｜>", "```json", "enable_thinking"],
    "deepseek_v3",
    "deepseek_v3",
  ],
  [["<｜tool▁sep｜>", "```json"], "deepseek_v3", "deepseek_r1"],
  [["<｜tool▁sep｜>"], "deepseek_v31", "deepseek_v3"],
  [["<parameter=", "truncate_history_thinking"], "qwen3_coder", "nemotron_v3"],
  [["<parameter=", "<tool_call>"], "qwen3_coder", "qwen3"],
  [["[gMASK]", "{function-name}<arg_key>"], "glm47", "glm45"],
  [["[gMASK]", "<arg_key>"], "glm45", "glm45"],
  [["<tool_calls>"], "none"],
  [["<tool_call>", '"arguments": '], "hermes", "qwen3"],
  [["<|header_start|>", "[func_name1("], "llama4_pythonic"],
  [["<|start_header_id|>", '"parameters": dictionary'], "llama3_json"],
  [["[TOOL_CALLS]"], "mistral", "mistral"],
];

export interface Parsers {
  tool_parser?: string;
  reasoning_parser?: string;
}

export interface ChatFormat {
  template?: string;
  /** The token that ends the model's thinking, if it thinks. Some of vLLM's parsers do not start without one. */
  thinkingToken?: string;
}

export function parsersIn(flags: readonly string[]): Parsers {
  const valueOf = (name: string): string | undefined =>
    flags.find((flag) => flag.startsWith(`--${name}=`))?.split("=")[1];
  return {
    tool_parser: valueOf("tool-call-parser"),
    reasoning_parser: valueOf("reasoning-parser"),
  };
}

export function takesThinkingBudget(parser: string | undefined): boolean {
  return parser !== undefined && !TAKE_NO_BUDGET.includes(parser);
}

/** Adds the parsers' flags, unless the submission's own have them. */
export function withParsers(
  flags: readonly string[],
  serving: Pick<ModelSubmission["serving"], keyof Parsers>,
  { template = "", thinkingToken }: ChatFormat,
  image = "",
): string[] {
  const unescaped = template.replaceAll('\\"', '"');
  const [, tools, reasoning] =
    PARSERS.find(([marks]) =>
      marks.every((mark) => unescaped.includes(mark)),
    ) ?? [];
  const usual = thinkingToken === "</think>" ? "qwen3" : undefined;
  const {
    tool_parser = (readsTools(template) && tools) || "none",
    reasoning_parser = (thinkingToken && (reasoning ?? usual)) || "none",
  } = serving;
  const own = parsersIn(flags);
  const all = new Set(flags);
  if (tool_parser !== "none" && !own.tool_parser) {
    all
      .add("--enable-auto-tool-choice")
      .add(`--tool-call-parser=${tool_parser}`);
    if (!LACKS_STRICT_FLAG.test(image)) {
      // Otherwise a call's arguments follow their schema only if the app asks for that.
      all.add("--tool-strict-level=parameter");
    }
  }
  if (reasoning_parser !== "none" && !own.reasoning_parser) {
    all.add(`--reasoning-parser=${reasoning_parser}`);
  }
  return [...all];
}
