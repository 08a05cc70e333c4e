import { partition, sumBy } from "es-toolkit";
import { jsonText } from "#base/documents/parse-json.ts";
import { InputError } from "#base/errors.ts";
import { projectionTest } from "../checkpoint/architectures.ts";
import { type Checkpoint, tensorsOf } from "../checkpoint/checkpoint.ts";
import {
  CONFIG_FILE,
  SHARD_INDEX_FILE,
  SINGLE_SHARD_FILE,
} from "../checkpoint/file-names.ts";
import { slicerOf, unfuseExperts } from "../checkpoint/fused-experts.ts";
import { bytesOf } from "../checkpoint/safetensors.ts";
import type { SourceFile } from "../checkpoint/source.ts";
import { quantizedConfig } from "./compressed-tensors.ts";
import {
  type FilePlan,
  type ShardPlan,
  type Treatment,
  copyShard,
  planShard,
} from "./plan-shard.ts";
import { planFolds } from "./plan-folds.ts";
import { type Recipe, isBalanced } from "./recipe.ts";
import type { Span } from "./spans.ts";

/** Every byte of the output, and where it comes from. */
export interface WeightsPlan {
  recipe: Recipe;
  /** In writing order. The config is last, so that incomplete output never loads as a model. */
  files: FilePlan[];
  /** The file that the spans' updates refer to. */
  adapter?: SourceFile;
  /** The shards that it updates, unless it also replaces a tensor. One of them must change. */
  updated?: string[];
  /** The total size of the safetensors files, before and after quantizing. */
  sourceBytes: number;
  outputBytes: number;
}

export function copyFile(file: SourceFile): FilePlan {
  const spans: Span[] = [
    { action: "copy", name: file.name, bytes: file.size, position: 0 },
  ];
  return { name: file.name, size: file.size, source: file, spans };
}

function writeFile(name: string, text: string, source: SourceFile): FilePlan {
  const piece = { position: 0, bytes: Buffer.from(text) };
  const spans: Span[] = [
    { action: "replace", name, bytes: source.size, piece },
  ];
  return { name, size: piece.bytes.length, source, spans };
}

function shardIndexOf(shards: readonly ShardPlan[]): string {
  const shardOfTensor = shards.flatMap(({ plan, outputs }) =>
    outputs.map((tensor) => [tensor.name, plan.name] as const),
  );
  const total_size = sumBy(shards, ({ outputs }) => sumBy(outputs, bytesOf));
  const weight_map = Object.fromEntries(shardOfTensor);
  return jsonText({ metadata: { total_size }, weight_map });
}

/** Quantizing adds tensors, such as scales, whose names the source may already use. */
function checkUniqueNames(model: string, shards: readonly ShardPlan[]): void {
  const names = new Set<string>();
  for (const { name } of shards.flatMap(({ outputs }) => outputs)) {
    if (names.has(name)) {
      throw new InputError(
        `Quantizing ${model} would write the tensor ${name} twice.`,
        {
          fix: "Remove the scales or experts that an earlier conversion left, or restore the config of its quantization.",
        },
      );
    }
    names.add(name);
  }
}

function configOf(
  checkpoint: Checkpoint,
  quantizing: Treatment["quantizing"],
): string {
  if (quantizing === undefined) {
    return checkpoint.configText;
  }
  const [projections, copied] = partition(
    unfuseExperts(tensorsOf(checkpoint), checkpoint.config),
    quantizing.isProjection,
  );
  return quantizedConfig(checkpoint.configText, quantizing.recipe, {
    projections,
    copied,
  });
}

function planChanged(
  checkpoint: Checkpoint,
  recipe: Recipe,
): Record<"shards" | "descriptors", FilePlan[]> {
  const quantizing =
    recipe.mode === "none"
      ? undefined
      : {
          recipe,
          isProjection: projectionTest(checkpoint, recipe.engine !== undefined),
        };
  const treatment = {
    slicesOf: slicerOf(tensorsOf(checkpoint), checkpoint.config),
    updates: checkpoint.adapter?.updates,
    quantizing,
  };
  const shards = checkpoint.shards.map((shard) => planShard(shard, treatment));
  checkUniqueNames(checkpoint.name, shards);
  const folds = isBalanced(recipe) ? planFolds(checkpoint) : undefined;
  const { configFile, indexFile } = checkpoint;
  const hasIndex =
    indexFile ?? shards.some(({ plan }) => plan.name !== SINGLE_SHARD_FILE);
  return {
    shards: shards.map(({ plan }) => ({
      ...plan,
      folds: folds?.get(plan.source.name),
    })),
    descriptors: [
      ...(hasIndex
        ? [
            writeFile(
              SHARD_INDEX_FILE,
              shardIndexOf(shards),
              indexFile ?? configFile,
            ),
          ]
        : []),
      writeFile(CONFIG_FILE, configOf(checkpoint, quantizing), configFile),
    ],
  };
}

/** Plans the output from the headers alone. For a Python engine it only estimates the sizes. */
export function planWeights(
  checkpoint: Checkpoint,
  recipe: Recipe,
): WeightsPlan {
  const { adapter, isCorrected, indexFile, configFile } = checkpoint;
  const { shards, descriptors } =
    recipe.mode === "none" && !adapter && !isCorrected
      ? {
          shards: checkpoint.shards.map(copyShard),
          descriptors: [indexFile ?? [], configFile].flat().map(copyFile),
        }
      : planChanged(checkpoint, recipe);
  const companions = checkpoint.companions.map((file) =>
    file.text === undefined
      ? copyFile(file)
      : writeFile(file.name, file.text, configFile),
  );
  return {
    recipe,
    files: [...shards, ...companions, ...descriptors],
    adapter: adapter?.file,
    updated: shards.flatMap(({ name, spans }) =>
      !adapter?.replacesTensors &&
      spans.some(({ action }) => action === "merge")
        ? name
        : [],
    ),
    sourceBytes: sumBy(checkpoint.shards, (shard) => shard.file.size),
    outputBytes: sumBy(shards, (shard) => shard.size),
  };
}
