// What Paddock needs to know of a model's own chat template. For requests, the engine renders it.

import { Template } from "@huggingface/jinja";
import { attempt } from "es-toolkit";
import * as z from "zod";
import { InputError, messageOf } from "#base/errors.ts";
import { withinTime } from "#base/time-limit.ts";
import { THINKING_MARKS, opensThinking } from "./thinking.ts";
import type { ChatSettings, ModelTokenizer } from "./tokenizer.ts";

const RENDER_LIMIT_MS = 2000;
const REPLY = "paddock-probe";
const QUESTION = { role: "user", content: "Hello" };
const SWITCH = /enable_thinking|\{%-?\s*(?:el)?if\b[^%]*[ (]thinking\b/;
/** gpt-oss, Seed-OSS, Kimi K2 Thinking and Mistral's reasoning models open their thinking by themselves. */
const THINKS_UNASKED =
  /<\|channel\|>analysis|<seed:think>|<\|im_middle\|>[^]*<think>|YOU SHOULD THINK[^]*\[THINK\]/;

export const templateTraitsSchema = z.object({
  reads_tools: z.boolean(),
  thinks: z.enum(["never", "on_request", "always"]),
  /** Once thinking is on, the prompt ends inside it, so a reply has only the closing mark. */
  opens_thinking: z.boolean(),
});

export type TemplateTraits = z.infer<typeof templateTraitsSchema>;

/** `thinking` is DeepSeek's and Granite's name for the switch. */
export function thinkingSwitch(isOn: boolean): Record<string, boolean> {
  return { enable_thinking: isOn, thinking: isOn };
}

/** This library lacks parts of Jinja, so a template that fails here may still work in the engine. */
export function renderChat(
  { chatTemplate = "", specialTokens }: ChatSettings,
  messages: unknown,
  thinks = false,
  add_generation_prompt = true,
): string {
  try {
    return withinTime(RENDER_LIMIT_MS, () =>
      new Template(chatTemplate).render({
        ...specialTokens,
        ...thinkingSwitch(thinks),
        messages,
        add_generation_prompt,
      }),
    );
  } catch (cause) {
    throw new InputError(
      `Paddock cannot render the model's chat template: ${messageOf(cause)}.`,
      { fix: "Serve the model on vLLM, or set formatter to a preset.", cause },
    );
  }
}

/** A template that does not read them drops a request's tools in silence. */
export function readsTools(template: string): boolean {
  return /\btools\b/.test(template);
}

export function traitsOf(tokenizer: ChatSettings): TemplateTraits | undefined {
  const { chatTemplate: template } = tokenizer;
  if (template === undefined) {
    return undefined;
  }
  const opens = (thinks: boolean): boolean | null =>
    attempt(() => opensThinking(renderChat(tokenizer, [QUESTION], thinks)))[1];
  const hasSwitch =
    SWITCH.test(template) &&
    THINKING_MARKS.some(({ token }) => template.includes(token));
  const isAlwaysOn =
    opens(false) || (!hasSwitch && THINKS_UNASKED.test(template));
  return {
    reads_tools: readsTools(template),
    thinks: isAlwaysOn ? "always" : hasSwitch ? "on_request" : "never",
    opens_thinking: opens(true) ?? hasSwitch,
  };
}

/** The special token with which the template ends the model's turn. */
export function turnEndOf(tokenizer: ModelTokenizer): string | undefined {
  const turns = [QUESTION, { role: "assistant", content: REPLY }, QUESTION];
  const [, prompt] = attempt(() => renderChat(tokenizer, turns));
  const afterReply = prompt?.split(REPLY)[1]?.trimStart();
  return tokenizer.controlTokens.find((token) => afterReply?.startsWith(token));
}
