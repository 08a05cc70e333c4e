// An adapter and its base, read as the one model that merging them gives.

import { InputError } from "#base/errors.ts";
import { dimensionsOf } from "../checkpoint/architectures.ts";
import {
  type Checkpoint,
  readWholeModel,
  tensorsOf,
} from "../checkpoint/checkpoint.ts";
import { isFloat } from "../checkpoint/dtypes.ts";
import { ADAPTER_FILE, SINGLE_SHARD_FILE } from "../checkpoint/file-names.ts";
import { slicerOf } from "../checkpoint/fused-experts.ts";
import { editConfig, modelConfigSchema } from "../checkpoint/model-config.ts";
import {
  type Shard,
  type SourceTensor,
  type TensorSpec,
  readShard,
} from "../checkpoint/safetensors.ts";
import { type ModelSource, parseModelJson } from "../checkpoint/source.ts";
import {
  headBeside,
  isEmbedding,
  isHead,
  moduleOf,
} from "../checkpoint/tensor-names.ts";
import { checkWrappers } from "../checkpoint/wrappers.ts";
import {
  PEFT_PREFIX,
  adapterError,
  checkShape,
  commonName,
  sortTensors,
  unmatchedError,
} from "./adapter-tensors.ts";
import { adaptersBelow, missingModules } from "./left-out.ts";
import { type LoraConfig, readLoraConfig } from "./lora-config.ts";
import { updatesOf } from "./updates.ts";

/** Holds the tensors that the adapter replaces. */
const ADAPTER_SHARD = "model-adapter.safetensors";
/** transformers ignores the index if there is a model.safetensors. */
const BASE_SHARD = "model-base.safetensors";
const HEAD = "lm_head.weight";
const TABLE = /^(lm_head|embed_tokens|embeddings)\./;

/** The base's tensors by their common names, and how its output head changes. */
interface Targets {
  tensors: Map<string, TensorSpec>;
  embedding: TensorSpec | undefined;
  /** `parted` if the base ties its head to its embedding, and the adapter trained a copy of either. */
  head: "own" | "tied" | "parted";
}

function targetsIn(
  base: Checkpoint,
  adapter: Shard,
  config: LoraConfig,
): Targets {
  const tensors = new Map(
    tensorsOf(base).map((tensor) => [commonName(tensor.name), tensor]),
  );
  const embedding = [...tensors.values()].find(({ name }) => isEmbedding(name));
  // A stored head is stale only if it is said to equal a table that the adapter changes.
  const mayBeStale =
    dimensionsOf(base.config).tie_word_embeddings &&
    adapter.tensors.some(({ name }) => TABLE.test(commonName(name)));
  if (embedding === undefined || (tensors.has(HEAD) && !mayBeStale)) {
    return { tensors, embedding, head: "own" };
  }
  const isParted =
    !config.ensure_weight_tying &&
    config.modules_to_save?.some((module) =>
      [HEAD, commonName(embedding.name)].some((name) =>
        module.endsWith(moduleOf(name)),
      ),
    );
  tensors.set(
    HEAD,
    isParted ? { ...embedding, name: headBeside(embedding.name) } : embedding,
  );
  return { tensors, embedding, head: isParted ? "parted" : "tied" };
}

/** The tensor as the merged model has it: under the base's name, and in the base's dtype. */
function replacementOf(tensor: TensorSpec, { tensors }: Targets): SourceTensor {
  const target = tensors.get(commonName(tensor.name));
  if (target === undefined) {
    throw unmatchedError(tensor);
  }
  const { name, dtype } = target;
  // The vocabulary may have grown.
  const [rows = 0] =
    isEmbedding(name) || isHead(name) ? tensor.shape : target.shape;
  checkShape(
    tensor,
    target.shape.map((size, axis) => (axis === 0 ? rows : size)),
  );
  if (tensor.dtype === dtype) {
    return { ...tensor, name };
  }
  if (!isFloat(tensor.dtype) || !isFloat(dtype)) {
    throw adapterError(
      tensor,
      `is ${tensor.dtype}, and the base's is ${dtype}`,
    );
  }
  return { ...tensor, name, dtype, storedAs: tensor.dtype };
}

/** The base's shards without the tensors that are replaced, and a shard of the replacements. */
function shardsOf(
  base: Checkpoint,
  adapter: Shard,
  replacing: readonly TensorSpec[],
  targets: Targets,
): Shard[] {
  const replaced = new Set<string>();
  const own = adapter.tensors.map((tensor): SourceTensor => {
    const replacement =
      replacing.includes(tensor) && replacementOf(tensor, targets);
    // A tied table is saved as the embedding, and again as the head.
    if (!replacement || replaced.has(replacement.name)) {
      return { ...tensor, isDropped: true };
    }
    replaced.add(replacement.name);
    return replacement;
  });
  const head = targets.tensors.get(HEAD)?.name ?? HEAD;
  const kept = (tensor: SourceTensor): SourceTensor => {
    if (
      tensor === targets.embedding &&
      targets.head === "parted" &&
      replaced.has(tensor.name) &&
      !replaced.has(head)
    ) {
      return { ...tensor, name: head };
    }
    const isStaleHead = isHead(tensor.name) && targets.head !== "own";
    return { ...tensor, isDropped: replaced.has(tensor.name) || isStaleHead };
  };
  const rest = base.shards.map((shard) => ({
    ...shard,
    name:
      replaced.size > 0 && shard.file.name === SINGLE_SHARD_FILE
        ? BASE_SHARD
        : undefined,
    tensors: shard.tensors.map(kept),
  }));
  return [{ ...adapter, name: ADAPTER_SHARD, tensors: own }, ...rest].filter(
    ({ tensors }) => tensors.some((tensor) => !tensor.isDropped),
  );
}

function withAdapter(
  base: Checkpoint,
  adapter: Shard,
  lora: LoraConfig,
): Checkpoint {
  const { modules, replacements } = sortTensors(adapter);
  const targets = targetsIn(base, adapter, lora);
  const merged = {
    ...base,
    shards: shardsOf(base, adapter, replacements, targets),
  };
  const tensors = tensorsOf(merged);
  const embedding = tensors.find(({ name }) => isEmbedding(name));
  const slices = new Map(
    tensors
      .flatMap(slicerOf(tensors, base.config))
      .map((slice) => [commonName(slice.name), slice]),
  );
  const updates = updatesOf(modules, lora, (name) =>
    name === HEAD && targets.head === "tied" ? embedding : slices.get(name),
  );
  const isResized = embedding?.shape[0] !== targets.embedding?.shape[0];
  const configText =
    isResized || targets.head === "parted"
      ? editConfig(base.configText, (section) => {
          if (isResized && "vocab_size" in section) {
            section["vocab_size"] = embedding?.shape[0];
          }
          if (targets.head === "parted") {
            section["tie_word_embeddings"] = false;
          }
        })
      : base.configText;
  const changesBoth =
    targets.head === "tied" &&
    updates.get(embedding?.name ?? "")?.some(({ kind }) => kind === "add");
  const tieWarning =
    "The base ties its output head to its embedding, so merging a LoRA of either changes both, as in PEFT. The model may then differ from the one that was trained.";
  return {
    ...merged,
    configText,
    config: parseModelJson(configText, modelConfigSchema, "The merged config"),
    warnings: [
      ...base.warnings,
      ...(changesBoth ? [tieWarning] : []),
      ...missingModules(base, modules, lora),
    ],
    adapter: {
      file: adapter.file,
      updates,
      replacesTensors: replacements.length > 0,
    },
  };
}

/** Reads a model's config and headers, and for an adapter its base's too. Refuses what is incomplete or damaged. */
export async function readCheckpoint(source: ModelSource): Promise<Checkpoint> {
  const file = source.files.get(ADAPTER_FILE);
  if (source.base === undefined || file === undefined) {
    const whole = await readWholeModel(source);
    return {
      ...whole,
      warnings: [...whole.warnings, ...(await adaptersBelow(source))],
    };
  }
  const base = await readWholeModel({ ...source, name: source.base });
  if (base.prior) {
    throw new InputError(
      `${source.base}, the base of ${source.name}, is quantized (${base.prior.method}), so nothing can be merged into it.`,
      {
        fix: "Set base_model, or --base, to the 16-bit model.",
        field: "base_model",
      },
    );
  }
  const [adapter, lora] = await Promise.all([
    readShard(source, file),
    readLoraConfig(source),
  ]);
  if (adapter.tensors.length === 0) {
    throw new InputError(
      `${ADAPTER_FILE} in ${source.name} holds no tensors.`,
      {
        fix: "Gather the weights before saving: a save from sharded training can leave them out.",
      },
    );
  }
  checkWrappers(
    source.name,
    adapter.tensors.map(({ name }) => name.replace(PEFT_PREFIX, "")),
  );
  return { ...withAdapter(base, adapter, lora), name: source.name };
}
