// An adapter that vLLM applies to its base as it serves. vLLM takes fewer kinds than a merge does, and ignores some without a word.

import { sum, sumBy } from "es-toolkit";
import * as z from "zod";
import { digestOf } from "#base/digest.ts";
import { InputError } from "#base/errors.ts";
import { type Checkpoint, tensorsOf } from "../checkpoint/checkpoint.ts";
import { ADAPTER_CONFIG_FILE, ADAPTER_FILE } from "../checkpoint/file-names.ts";
import { readShard } from "../checkpoint/safetensors.ts";
import {
  type ModelSource,
  type SourceFile,
  readJson,
  readText,
} from "../checkpoint/source.ts";
import {
  isAmongExperts,
  moduleOf,
  placeOf,
} from "../checkpoint/tensor-names.ts";
import { commonName, sortTensors } from "./adapter-tensors.ts";
import { readLoraConfig } from "./lora-config.ts";

/** What PEFT and vLLM call the projections that a shared adapter may change. The head is left out, since vLLM scores a prompt wrongly with it. */
export const SHARED_MODULES = [
  "q_proj",
  "k_proj",
  "v_proj",
  "qkv_proj",
  "o_proj",
  "gate_proj",
  "up_proj",
  "gate_up_proj",
  "down_proj",
];
/** A service's slots all have one rank. There are few, so that most adapters of a base have the same. */
const SLOT_RANKS = [16, 64, 256, 512];
const BYTES_PER_FACTOR = 2;

export interface SharedAdapter {
  /** Its own rank. */
  rank: number;
  slot: { rank: number; bytes: number };
}

/** The adapter can be served, but only merged. */
export class UnshareableError extends InputError {
  readonly reason: string;

  constructor(name: string, reason: string, otherFix = "") {
    super(`${name} cannot share its base: ${reason}.`, {
      fix: `Set adapter: merged. ${otherFix}`.trim(),
      field: "adapter",
    });
    this.reason = reason;
  }
}

function isShared(module: string): boolean {
  return (
    placeOf(module) !== undefined &&
    !isAmongExperts(module) &&
    SHARED_MODULES.includes(module.slice(module.lastIndexOf(".") + 1))
  );
}

function describeChange(name: string): string {
  const common = commonName(name);
  if (/^(lm_head|embed_tokens|embeddings)\b/.test(common)) {
    return `it changes the ${common.startsWith("lm_head") ? "output head" : "embeddings"}`;
  }
  return name.endsWith("bias")
    ? "it trains biases"
    : `it changes ${name}, and only the projections of attention and of dense feed-forward layers can be shared`;
}

/** The adapter's two files, and a hash of their content, for which the larger is read only if it lies in a folder. */
export async function adapterFilesOf(
  adapter: ModelSource,
  subfolder: string | undefined,
): Promise<{ files: SourceFile[]; commit: string }> {
  const files = [ADAPTER_FILE, ADAPTER_CONFIG_FILE].flatMap(
    (name) => adapter.files.get(name) ?? [],
  );
  const factors = files[0]?.sha256 ?? [
    await adapter.commit(files.slice(0, 1)),
    subfolder,
  ];
  const config = await readText(adapter, ADAPTER_CONFIG_FILE);
  return { files, commit: digestOf([config, factors]) };
}

/** Throws unless vLLM applies the whole adapter. `readCheckpoint` has already held its shapes against the base. */
export async function checkShareable(
  adapter: ModelSource,
  base: Checkpoint,
): Promise<SharedAdapter> {
  const refuse = (cause: string | false | undefined): void => {
    if (cause) {
      throw new UnshareableError(adapter.name, cause);
    }
  };
  const config = await readLoraConfig(adapter);
  const written = await readJson(
    adapter,
    ADAPTER_CONFIG_FILE,
    z.looseObject({}),
  );
  const file = adapter.files.get(ADAPTER_FILE);
  const { modules = [], replacements = [] } = file
    ? sortTensors(await readShard(adapter, file))
    : {};

  refuse(modules.some(({ magnitudes }) => magnitudes) && "it is DoRA");
  refuse(
    ((config["bias"] ?? "none") !== "none" ||
      modules.some(({ bias }) => bias)) &&
      "it trains biases",
  );
  const [other] = [
    ...replacements.map(({ name }) => name),
    ...modules.flatMap(({ name }) => (isShared(name) ? [] : name)),
    ...(config.modules_to_save ?? []),
  ];
  refuse(other && describeChange(other));
  refuse(config.fan_in_fan_out === true && "its factors are transposed");
  refuse(
    String(config.init_lora_weights).toLowerCase() === "nora" &&
      "vLLM refuses its init_lora_weights",
  );
  const lacking = ["r", "lora_alpha", "target_modules"].find(
    (key) => written?.[key] === undefined,
  );
  refuse(
    lacking && `its ${ADAPTER_CONFIG_FILE} lacks ${lacking}, which vLLM needs`,
  );

  const projections = tensorsOf(base).filter(
    ({ name }) => isShared(moduleOf(name)) && name.endsWith(".weight"),
  );
  const names = new Set(projections.map(({ name }) => moduleOf(name)));
  // vLLM renames a multimodal model's modules by rules of its own. There only the gate can tell.
  const misnamed = base.config.text_config
    ? undefined
    : modules.find(({ name }) => !names.has(name));
  refuse(
    misnamed &&
      `the base has no module named ${misnamed.name}, so vLLM would ignore it`,
  );

  // The adapter that stands for the base itself has a module of this name.
  refuse(
    !projections.some(({ name }) => name.endsWith(".o_proj.weight")) &&
      "its base has no o_proj, and other layouts of attention are not supported",
  );

  const rank = Math.max(config.r, ...Object.values(config.rank_pattern ?? {}));
  const slotRank = SLOT_RANKS.find((step) => step >= rank) ?? 0;
  refuse(
    slotRank === 0 &&
      `its rank is ${rank}, and vLLM takes at most ${SLOT_RANKS.at(-1)}`,
  );
  const widths = sumBy(projections, ({ shape }) => sum(shape));
  return {
    rank,
    slot: { rank: slotRank, bytes: BYTES_PER_FACTOR * slotRank * widths },
  };
}
