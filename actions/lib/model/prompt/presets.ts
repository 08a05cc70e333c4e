import { mapValues } from "es-toolkit";
import type { Templates } from "./templates.ts";

export const PRESET_NAMES = [
  "pygmalion",
  "vicuna",
  "alpaca",
  "chatml",
  "llama3",
  "mistral",
  "gemma",
  "phi3",
] as const;

type PresetName = (typeof PRESET_NAMES)[number];

/** A format whose turns open with a role and end with a token, with a system turn first. */
function withRoles(
  opening: (role: string) => string,
  closing: string,
): Templates {
  return {
    memory_template: `${opening("system")}{bot_name}'s Persona: {memory}\n`,
    prompt_template: `{prompt}${closing}`,
    bot_template: `${opening("assistant")}{bot_name}: {message}${closing}`,
    user_template: `${opening("user")}{user_name}: {message}${closing}`,
    response_template: `${opening("assistant")}{bot_name}:`,
  };
}

/**
 * Fingerprints hash this text, so a released preset must never change.
 * None starts with a BOS token: the model's tokenizer adds its own.
 */
export const PRESETS: Record<PresetName, Templates> = {
  pygmalion: {
    memory_template: "{bot_name}'s Persona: {memory}\n####\n",
    prompt_template: "{prompt}\n<START>\n",
    bot_template: "{bot_name}: {message}\n",
    user_template: "{user_name}: {message}\n",
    response_template: "{bot_name}:",
  },
  vicuna: {
    memory_template: "{bot_name}'s Persona: {memory}\n",
    prompt_template: "{prompt}\n\n",
    bot_template: "ASSISTANT: {message}</s>\n",
    user_template: "USER: {message}\n",
    response_template: "ASSISTANT:",
  },
  alpaca: {
    memory_template: "### Instruction:\n{bot_name}'s Persona: {memory}\n",
    prompt_template: "{prompt}\n\n### Input:\n",
    bot_template: "{bot_name}: {message}\n",
    user_template: "{user_name}: {message}\n",
    response_template: "\n### Response:\n{bot_name}:",
  },
  chatml: withRoles((role) => `<|im_start|>${role}\n`, "<|im_end|>\n"),
  llama3: withRoles(
    (role) => `<|start_header_id|>${role}<|end_header_id|>\n\n`,
    "<|eot_id|>",
  ),
  mistral: {
    memory_template: "[INST]{bot_name}'s Persona: {memory}\n",
    prompt_template: "{prompt}[/INST]",
    bot_template: "{bot_name}: {message}</s>",
    user_template: "[INST]{user_name}: {message}[/INST]",
    response_template: "{bot_name}:",
  },
  gemma: withRoles(
    (role) => `<start_of_turn>${role === "assistant" ? "model" : "user"}\n`,
    "<end_of_turn>\n",
  ),
  phi3: withRoles((role) => `<|${role}|>\n`, "<|end|>\n"),
};

/** What ends the character's turn in the preset that these templates follow, or else in pygmalion. */
export function presetTurnEnd({ bot_template }: Templates): string {
  const preset = Object.values(PRESETS).find(
    (one) => one.bot_template === bot_template,
  );
  return preset?.bot_template.split("{message}")[1]?.trim() || "\n";
}

/** A preset's templates, overridden by any in `given`. */
export function templatesOf(
  preset: PresetName,
  given: Partial<Templates>,
): Templates {
  return mapValues(PRESETS[preset], (text, name) => given[name] ?? text);
}
