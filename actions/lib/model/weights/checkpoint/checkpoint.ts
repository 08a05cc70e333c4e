import { sortBy, sumBy, uniq } from "es-toolkit";
import pMap from "p-map";
import * as z from "zod";
import { InputError } from "#base/errors.ts";
import {
  modelConfigSchema,
  priorQuantizationOf,
  type ModelConfig,
  type PriorQuantization,
} from "./model-config.ts";
import { readShard, type Shard, type TensorSpec } from "./safetensors.ts";
import {
  parseModelJson,
  readJson,
  readText,
  type ModelSource,
  type SourceFile,
} from "./source.ts";

export const CONFIG_FILE = "config.json";
const SHARD_INDEX_FILE = "model.safetensors.index.json";
const SINGLE_SHARD_FILE = "model.safetensors";
const ADAPTER_FILE = "adapter_config.json";
/** NVIDIA's ModelOpt describes its quantization here, and not always in the config. */
const MODELOPT_FILE = "hf_quant_config.json";
const HEADER_CONCURRENCY = 8;
const MAX_FUSED_EXPERTS = 200_000;

/** Files that are copied with the weights: tokenizer, chat template, other configs and licence. */
const COMPANION_FILE =
  /^(tokenizer[\w.-]*\.(json|model|v\d\w*)|tekken\.json|vocab\.(json|txt)|merges\.txt|.+\.(model|tiktoken|jinja)|(special_tokens_map|added_tokens|chat_template|generation_config|\w*processor_config|hf_quant_config|quanti[sz](e|ation)_config)\.json|(LICENSE|NOTICE)(\.txt|\.md)?)$/;

/** Whether a file of this name can be part of stored weights. */
export function isModelFile(name: string): boolean {
  return (
    name.endsWith(".safetensors") ||
    name === CONFIG_FILE ||
    name === SHARD_INDEX_FILE ||
    COMPANION_FILE.test(name)
  );
}

/** A model as its config and headers describe it. No weight has been read. */
export interface Checkpoint {
  name: string;
  config: ModelConfig;
  configText: string;
  prior: PriorQuantization | undefined;
  hasAdapter: boolean;
  /** config.json and the shard index, which quantizing rewrites. */
  descriptors: SourceFile[];
  companions: SourceFile[];
  shards: Shard[];
}

export function tensorsOf(checkpoint: Checkpoint): TensorSpec[] {
  return checkpoint.shards.flatMap((shard) => shard.tensors);
}

/** The files that make up the model, without any unrelated files in its repo or folder. */
export function filesOf({
  shards,
  companions,
  descriptors,
}: Checkpoint): SourceFile[] {
  return [...shards.map((shard) => shard.file), ...companions, ...descriptors];
}

const shardIndexSchema = z.object({
  weight_map: z.record(z.string(), z.string()),
});
const adapterSchema = z.object({
  base_model_name_or_path: z.string().nullish(),
});

/** Explains why a source has no readable weights. */
async function noWeightsError(source: ModelSource): Promise<InputError> {
  const adapter = await readJson(source, ADAPTER_FILE, adapterSchema);
  if (adapter !== undefined) {
    const base = adapter.base_model_name_or_path || "its base model";
    return new InputError(
      `${source.name} is a LoRA adapter (adapter_config.json) without its base model.`,
      {
        fix: `Merge it into ${base} with PEFT's merge_and_unload(), and submit the result.`,
      },
    );
  }
  const names = [...source.files.keys()];
  const stray = names.find((name) => name.endsWith(".safetensors"));
  if (stray !== undefined) {
    return new InputError(
      `${source.name} has ${stray}, but neither ${SINGLE_SHARD_FILE} nor ${SHARD_INDEX_FILE}.`,
      {
        fix: "Save the model with save_pretrained(), and upload every file that it writes.",
      },
    );
  }
  const pickle = names.find((name) =>
    /^(?!training_args).*\.(bin|pt|pth|ckpt)$/.test(name),
  );
  if (pickle !== undefined) {
    return new InputError(
      `${source.name} has its weights only as a pickle (${pickle}), which can run code when loaded.`,
      { fix: "Save the model as safetensors with save_pretrained()." },
    );
  }
  return new InputError(
    `${source.name} has no ${SINGLE_SHARD_FILE} and no ${SHARD_INDEX_FILE}.`,
    {
      fix: "Name a model in the transformers format, with its subfolder if it is in one.",
    },
  );
}

function checkShardsAgree(
  name: string,
  shards: readonly Shard[],
  weightMap: Record<string, string>,
): void {
  const fix =
    "Save the model again into an empty folder, so that its files match.";
  const shardOfTensor = new Map<string, string>();
  for (const { file, tensors } of shards) {
    for (const tensor of tensors) {
      const other = shardOfTensor.get(tensor.name);
      if (other !== undefined) {
        const places = `in ${other} and in ${file.name}`;
        throw new InputError(
          `${name} holds the tensor ${tensor.name} twice: ${places}.`,
          { fix },
        );
      }
      shardOfTensor.set(tensor.name, file.name);
    }
  }
  for (const [tensor, file] of Object.entries(weightMap)) {
    if (shardOfTensor.get(tensor) !== file) {
      throw new InputError(
        `${file} in ${name} lacks the tensor ${tensor}, which ${SHARD_INDEX_FILE} assigns to that file.`,
        { fix },
      );
    }
  }
}

/** Limits the plan's size: a plan has an entry per expert, and a tiny header can declare millions. */
function checkFusedExperts(name: string, shards: readonly Shard[]): void {
  const fused = shards
    .flatMap((shard) => shard.tensors)
    .filter((tensor) => tensor.shape.length === 3)
    .filter((tensor) => tensor.name.includes(".experts."));
  const experts = sumBy(fused, ({ shape: [count = 0] }) => count);
  if (experts > MAX_FUSED_EXPERTS) {
    throw new InputError(
      `The fused tensors of ${name} hold ${experts} experts, over the limit of 200,000.`,
      { fix: "Save the model with a tensor for each expert." },
    );
  }
}

/** Reads a model's config and headers, and refuses one that is incomplete or damaged. */
export async function readCheckpoint(source: ModelSource): Promise<Checkpoint> {
  const index = await readJson(source, SHARD_INDEX_FILE, shardIndexSchema);
  const shardNames = index
    ? uniq(Object.values(index.weight_map))
    : [SINGLE_SHARD_FILE];
  if (
    shardNames.length === 0 ||
    (!index && !source.files.has(SINGLE_SHARD_FILE))
  ) {
    throw await noWeightsError(source);
  }
  const shardFiles = shardNames.toSorted().map((name) => {
    const file = name.endsWith(".safetensors")
      ? source.files.get(name)
      : undefined;
    if (file === undefined) {
      throw new InputError(
        `${source.name} lacks the shard ${name}, which ${SHARD_INDEX_FILE} lists.`,
        {
          fix: "Upload or download the missing shard.",
        },
      );
    }
    return file;
  });
  const configText = await readText(source, CONFIG_FILE);
  if (configText === undefined) {
    throw new InputError(`${source.name} has no ${CONFIG_FILE}.`, {
      fix: "Add the file that save_pretrained() writes.",
    });
  }
  const config = parseModelJson(
    configText,
    modelConfigSchema,
    `${CONFIG_FILE} in ${source.name}`,
  );
  const shards = await pMap(shardFiles, (file) => readShard(source, file), {
    concurrency: HEADER_CONCURRENCY,
  });
  checkFusedExperts(source.name, shards);
  checkShardsAgree(source.name, shards, index?.weight_map ?? {});

  const files = sortBy([...source.files.values()], ["name"]);
  return {
    name: source.name,
    config,
    configText,
    prior:
      priorQuantizationOf(config) ??
      (source.files.has(MODELOPT_FILE) ? { method: "modelopt" } : undefined),
    hasAdapter: source.files.has(ADAPTER_FILE),
    descriptors: [SHARD_INDEX_FILE, CONFIG_FILE].flatMap(
      (name) => source.files.get(name) ?? [],
    ),
    companions: files.filter((file) => COMPANION_FILE.test(file.name)),
    shards,
  };
}
