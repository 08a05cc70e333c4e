import { readModelDefaults } from "#model/prompt/model-defaults.ts";
import { loadTokenizer } from "#model/prompt/tokenizer.ts";
import { readCheckpoint } from "#model/weights/adapter/read-checkpoint.ts";
import { familyOf } from "#model/weights/checkpoint/architectures.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";

/** The settings that a model needs beyond the defaults, by their paths in a submission. */
export async function defaultsFor(
  source: ModelSource,
): Promise<[string[], string | string[]][]> {
  const [{ config, prior }, tokenizer] = await Promise.all([
    readCheckpoint(source),
    loadTokenizer(source),
  ]);
  const { defaults, missedTurnEnd } = await readModelDefaults(
    source,
    tokenizer,
  );
  const settings: Record<string, undefined | false | string | string[]> = {
    quantization: !prior && !familyOf(config) && "none",
    thinking: defaults.template?.thinks === "always" && "true",
    "generation_params.stopping_words": missedTurnEnd && [missedTurnEnd],
  };
  return Object.entries(settings).flatMap(([field, value]) =>
    value ? [[field.split("."), value]] : [],
  );
}
