// PEFT's adapter_config.json.

import { isEmpty } from "es-toolkit/compat";
import * as z from "zod";
import { InputError, messageOf } from "#base/errors.ts";
import { withinTime } from "#base/time-limit.ts";
import { ADAPTER_CONFIG_FILE } from "../checkpoint/file-names.ts";
import { type ModelFiles, readJson } from "../checkpoint/source.ts";

const MAX_RANK = 4096;
const PATTERNS_TIMEOUT_MS = 10_000;

const rank = z.int().min(1).max(MAX_RANK);
const names = z.array(z.string()).nullish();
const namesOrPattern = z.union([z.string(), names]);
const tokens = z.array(z.int().nonnegative());

const loraConfigSchema = z.looseObject({
  peft_type: z.string().default("LORA"),
  base_model_name_or_path: z.string().nullish(),
  revision: z.string().nullish(),
  r: rank.default(8),
  lora_alpha: z.number().default(8),
  rank_pattern: z.record(z.string(), rank).nullish(),
  alpha_pattern: z.record(z.string(), z.number()).nullish(),
  use_rslora: z.boolean().nullish(),
  use_dora: z.boolean().nullish(),
  fan_in_fan_out: z.boolean().nullish(),
  ensure_weight_tying: z.boolean().nullish(),
  init_lora_weights: z.union([z.boolean(), z.string()]).nullish(),
  target_modules: namesOrPattern,
  exclude_modules: namesOrPattern,
  layers_to_transform: z.union([z.int(), z.array(z.int())]).nullish(),
  modules_to_save: names,
  target_parameters: names,
  trainable_token_indices: z
    .union([tokens, z.record(z.string(), tokens)])
    .nullish(),
});

export type LoraConfig = z.infer<typeof loraConfigSchema>;

/** The others, such as PiSSA, OLoRA, CorDA and LoftQ, change the base when the adapter is loaded. */
const HARMLESS_INITS = ["gaussian", "eva", "orthogonal", "mica", "nora"];
/** With any of these, the trained model is not its base plus the product of its factors. */
const UNMERGEABLE = [
  "alora_invocation_tokens",
  "layer_replication",
  "use_qalora",
  "use_bdlora",
  "arrow_config",
  "kasa_config",
  "monteclora_config",
];

export const MERGE_YOURSELF =
  "Merge it with PEFT's merge_and_unload(), if PEFT can, and submit the result.";

/** Refuses a kind of adapter that a plain merge would get wrong. */
export async function readLoraConfig(source: ModelFiles): Promise<LoraConfig> {
  const config =
    (await readJson(source, ADAPTER_CONFIG_FILE, loraConfigSchema)) ??
    loraConfigSchema.parse({});
  const { peft_type, init_lora_weights: init } = config;
  const refuse = (cause: string, fix = MERGE_YOURSELF): never => {
    throw new InputError(`Paddock cannot merge ${source.name}: ${cause}.`, {
      fix,
    });
  };
  if (peft_type !== "LORA") {
    refuse(`its peft_type is ${peft_type}, not LORA`);
  }
  if (
    typeof init === "string" &&
    !HARMLESS_INITS.includes(init.toLowerCase())
  ) {
    refuse(
      `its init_lora_weights is ${init}, which changes the base`,
      `Save it with path_initial_model_for_weight_conversion, which makes it a plain LoRA. Or else: ${MERGE_YOURSELF}`,
    );
  }
  if ("lora_parameters" in config) {
    refuse(
      "MLX saved it, in a format of its own",
      "Merge it with mlx_lm.fuse --dequantize, and submit the result.",
    );
  }
  if (config.lora_alpha === 0 && isEmpty(config.alpha_pattern)) {
    refuse(
      "its lora_alpha is 0, so its factors change nothing",
      "Set the lora_alpha that it was trained with.",
    );
  }
  const setting = UNMERGEABLE.find((name) => config[name]);
  return setting ? refuse(`it sets ${setting}`) : config;
}

/** The rank and the scale of each module's factors, by the module's name as PEFT loaded it. */
export function settingsOf(
  config: LoraConfig,
  modules: readonly string[],
): Map<string, { rank: number; scale: number }> {
  const lookUp = (
    patterns: LoraConfig["rank_pattern"],
    fallback: number,
  ): ((module: string) => number) => {
    const entries = Object.entries(patterns ?? {}).map(
      ([key, value]) => [new RegExp(`^(.*\\.)?(${key})$`), value] as const,
    );
    return (module) =>
      entries.find(([pattern]) => pattern.test(module))?.[1] ?? fallback;
  };
  try {
    return withinTime(PATTERNS_TIMEOUT_MS, () => {
      const rankOf = lookUp(config.rank_pattern, config.r);
      const alphaOf = lookUp(config.alpha_pattern, config.lora_alpha);
      return new Map(
        modules.map((module) => {
          const own = rankOf(module);
          const scale =
            alphaOf(module) / (config.use_rslora ? Math.sqrt(own) : own);
          return [module, { rank: own, scale }];
        }),
      );
    });
  } catch (cause) {
    throw new InputError(
      `The rank_pattern or alpha_pattern in ${ADAPTER_CONFIG_FILE} cannot be used: ${messageOf(cause)}.`,
      { fix: "Write each key as a module's name.", cause },
    );
  }
}
