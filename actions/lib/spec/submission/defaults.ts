// Fills in what a submission file leaves out.

import type { Formatter } from "#model/prompt/build-prompt.ts";
import type { ModelDefaults } from "#model/prompt/model-defaults.ts";
import { PRESETS, presetTurnEnd } from "#model/prompt/presets.ts";
import type { GenerationParams } from "./schema.ts";

const NEUTRAL = { temperature: 1, top_p: 1, min_p: 0, top_k: 0 };

/** What a file that left them out was given, when its version was stored before defaults came from the model. */
export const FORMER_DEFAULTS = {
  ...NEUTRAL,
  top_k: 40,
  stopping_words: ["\n"],
  max_input_tokens: 1024,
  max_output_tokens: 64,
  best_of: 8,
};

/** Without a preset or templates, the model decides. */
export type WrittenFormatter = Formatter | { truncate_by_message: boolean };

/** What decides a version's replies, beside its model, as its file has it. */
export interface Written {
  formatter: WrittenFormatter;
  generation_params: GenerationParams;
}

/** A limit that is absent is no limit. */
export type Params = GenerationParams &
  typeof NEUTRAL & { stopping_words: string[]; best_of: number };

export function isLeftOut(formatter: WrittenFormatter): boolean {
  return !("preset" in formatter || "bot_template" in formatter);
}

function formatterOf(written: WrittenFormatter, isOwn: boolean): Formatter {
  if ("preset" in written || "bot_template" in written) {
    return written;
  }
  return isOwn
    ? { preset: "chat_template", ...written }
    : { ...PRESETS.pygmalion, ...written };
}

/** `model` is absent until the check has read it. */
export function withModelDefaults(
  written: Written,
  model?: ModelDefaults,
): { formatter: Formatter; generation_params: Params } {
  const hasTemplate = model === undefined || model.template !== undefined;
  const formatter = formatterOf(written.formatter, hasTemplate);
  const { repetition_penalty, ...sampling } = model?.sampling ?? {};
  return {
    formatter,
    generation_params: {
      ...NEUTRAL,
      ...sampling,
      // The penalty also counts the prompt, in which five templates repeat the names with each message.
      ...("preset" in formatter && { repetition_penalty }),
      stopping_words: "preset" in formatter ? [] : [presetTurnEnd(formatter)],
      best_of: 1,
      ...written.generation_params,
    },
  };
}

export function withFormerDefaults<T extends Written>(written: T): T {
  return {
    ...written,
    formatter: formatterOf(written.formatter, false),
    generation_params: { ...FORMER_DEFAULTS, ...written.generation_params },
  };
}
