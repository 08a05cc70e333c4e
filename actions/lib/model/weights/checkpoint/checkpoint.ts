import { sortBy, sumBy, uniq } from "es-toolkit";
import pMap from "p-map";
import * as z from "zod";
import { InputError } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import {
  ADAPTER_CONFIG_FILE,
  CONFIG_FILE,
  MODELOPT_FILE,
  SHARD_INDEX_FILE,
  SINGLE_SHARD_FILE,
  isCompanion,
  isModelFile,
} from "./file-names.ts";
import {
  type ModelConfig,
  type PriorQuantization,
  editConfig,
  modelConfigSchema,
  priorQuantizationOf,
} from "./model-config.ts";
import { type Shard, type TensorSpec, readShard } from "./safetensors.ts";
import {
  type ModelSource,
  type SourceFile,
  parseModelJson,
  readJson,
  readText,
} from "./source.ts";
import { isAmongExperts } from "./tensor-names.ts";
import type { Update } from "./update.ts";

const HEADER_CONCURRENCY = 8;
const MAX_FUSED_EXPERTS = 200_000;
const QUANTIZED_DTYPE = /^([UI]8|[UI]32|F8_.*)$/;
const SCALE = /(weight|input|[kv])_scale/;

/** A model as its config and headers describe it. No weight has been read. */
export interface Checkpoint {
  name: string;
  config: ModelConfig;
  /** As it is to be stored, before any quantizing. */
  configText: string;
  prior: PriorQuantization | undefined;
  /** Set if the source holds leftovers that contradict its tensors, and that are left out. */
  isCorrected: boolean;
  warnings: string[];
  /** What an adapter changes, by the name of each tensor or expert. */
  adapter?: {
    file: SourceFile;
    updates: ReadonlyMap<string, Update[]>;
    replacesTensors: boolean;
  };
  configFile: SourceFile;
  indexFile: SourceFile | undefined;
  companions: SourceFile[];
  shards: Shard[];
}

export function tensorsOf(checkpoint: Checkpoint): TensorSpec[] {
  return checkpoint.shards.flatMap((shard) =>
    shard.tensors.filter((tensor) => !tensor.isDropped),
  );
}

/** The files that make up the model, without any unrelated files in its repo or folder. */
export function filesOf({
  shards,
  companions,
  indexFile,
  configFile,
}: Checkpoint): SourceFile[] {
  return [
    shards.map((shard) => shard.file),
    companions,
    indexFile ?? [],
    configFile,
  ].flat();
}

const shardIndexSchema = z.object({
  weight_map: z.record(z.string(), z.string()),
});

/** Explains why a source has no readable weights. */
function noWeightsError(source: ModelSource): InputError {
  const names = [...source.files.keys()];
  const stray = names.find(
    (name) => name.endsWith(".safetensors") && isModelFile(name),
  );
  if (stray !== undefined) {
    return new InputError(
      `${source.name} has ${stray}, but neither ${SINGLE_SHARD_FILE} nor ${SHARD_INDEX_FILE}.`,
      {
        fix: "Save the model with save_pretrained(), and upload every file that it writes.",
      },
    );
  }
  const pickle = names.find((name) =>
    /^(?!training_args|optimizer|scheduler|rng_state).*\.(bin|pt|pth|ckpt)$/.test(
      name,
    ),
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
    .filter((tensor) => isAmongExperts(tensor.name));
  const experts = sumBy(fused, ({ shape: [count = 0] }) => count);
  if (experts > MAX_FUSED_EXPERTS) {
    throw new InputError(
      `The fused tensors of ${name} hold ${experts} experts, over the limit of 200,000.`,
      { fix: "Save the model with a tensor for each expert." },
    );
  }
}

/** How the config says that the model is quantized, unless no tensor is. */
function priorOf(
  source: ModelSource,
  config: ModelConfig,
  shards: readonly Shard[],
): PriorQuantization | undefined {
  if (source.files.has(MODELOPT_FILE)) {
    const method = config.quantization_config?.quant_method ?? "modelopt";
    return { ...priorQuantizationOf(config), method };
  }
  const isQuantized = shards.some(({ tensors }) =>
    tensors.some(
      ({ name, dtype }) => QUANTIZED_DTYPE.test(dtype) || SCALE.test(name),
    ),
  );
  return isQuantized ? priorQuantizationOf(config) : undefined;
}

/** Reads a whole model's config and headers, and refuses one that is incomplete or damaged. */
export async function readWholeModel(source: ModelSource): Promise<Checkpoint> {
  const warnings: string[] = [];
  const given = await readJson(source, SHARD_INDEX_FILE, shardIndexSchema);
  const listed = uniq(Object.values(given?.weight_map ?? {}));
  // Saving over an earlier, sharded model can leave its index.
  const isIndexStale =
    given !== undefined &&
    source.files.has(SINGLE_SHARD_FILE) &&
    !listed.includes(SINGLE_SHARD_FILE);
  if (isIndexStale) {
    warnings.push(
      `${source.name} has ${SINGLE_SHARD_FILE}, and also a ${SHARD_INDEX_FILE} that lists ${listed[0]} and ${plural(listed.length - 1, "more shard")}. Only ${SINGLE_SHARD_FILE} is read, as transformers does.`,
    );
  }
  const index = isIndexStale ? undefined : given;
  const shardNames = index ? listed : [SINGLE_SHARD_FILE];
  if (
    shardNames.length === 0 ||
    (!index && !source.files.has(SINGLE_SHARD_FILE))
  ) {
    throw noWeightsError(source);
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
  const configFile = source.files.get(CONFIG_FILE);
  if (configText === undefined || configFile === undefined) {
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

  const prior = priorOf(source, config, shards);
  const isConfigStale =
    prior === undefined && Boolean(config.quantization_config);
  if (isConfigStale) {
    warnings.push(
      `No tensor of ${source.name} is quantized, so the quantization_config (${priorQuantizationOf(config)?.method}) in its ${CONFIG_FILE} is left out.`,
    );
  }
  if (source.files.has(ADAPTER_CONFIG_FILE) && source.base === undefined) {
    warnings.push(
      `${source.name} also holds a LoRA adapter, which is left out. To serve it, put it in a folder of its own.`,
    );
  }
  const files = sortBy([...source.files.values()], ["name"]);
  return {
    name: source.name,
    config,
    configText: isConfigStale
      ? editConfig(
          configText,
          (section) => delete section["quantization_config"],
        )
      : configText,
    prior,
    isCorrected: isIndexStale || isConfigStale,
    warnings,
    configFile,
    indexFile: index && source.files.get(SHARD_INDEX_FILE),
    companions: files.filter((file) => isCompanion(file.name)),
    shards,
  };
}
