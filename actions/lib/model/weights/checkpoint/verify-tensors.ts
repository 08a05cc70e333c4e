// Holds a model's tensors against its config. In a quantized model, vLLM does not notice a missing one, and serves garbage.

import { maxBy, partition, range } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { InputError } from "#base/errors.ts";
import { dimensionsOf, familyOf, isTied, layersOf } from "./architectures.ts";
import { type Checkpoint, tensorsOf } from "./checkpoint.ts";
import { type Family, OUTER } from "./families.ts";
import { unfuseExperts } from "./fused-experts.ts";
import {
  type Layer,
  type Part,
  type Slot,
  sizesOf,
  tensorsIn,
} from "./layer-parts.ts";
import { architectureOf } from "./model-config.ts";
import type { TensorSpec } from "./safetensors.ts";
import {
  headBeside,
  innerName,
  isExpert,
  isHead,
  placeOf,
  towerOf,
} from "./tensor-names.ts";
import { GATHER, checkWrappers, isUngathered } from "./wrappers.ts";

const UNMERGED = /\.(base_layer|lora_[AB])\./;
/** Engines skip these, or load them if they are there. */
const HARMLESS = /^mtp\.|rotary_emb\.|\.[kv]_scale$/;
const SAVE_AGAIN =
  "Check that config.json belongs to these weights, and save the model again with save_pretrained().";

function checkMerged(model: string, tensors: readonly TensorSpec[]): void {
  const unmerged = tensors.find(({ name }) => UNMERGED.test(name));
  if (unmerged) {
    throw new InputError(
      `${model} holds ${unmerged.name}, so its LoRA adapter was never merged.`,
      {
        fix: "Submit the adapter itself, or call PEFT's merge_and_unload() before saving.",
      },
    );
  }
}

/** One layer's tensors, or those outside the layers, by their names within it. */
interface Group {
  tensors: Map<string, TensorSpec>;
  /** What stands before those names. */
  prefix: string;
  layer: Layer;
}

function groupOf(
  tensors: readonly TensorSpec[],
  layer: Layer,
  defaultPrefix: string,
): Group {
  const nameOf = ({ name }: TensorSpec): string =>
    placeOf(name)?.name ?? innerName(name);
  const sample = maxBy(
    tensors,
    (each) => each.name.length - nameOf(each).length,
  );
  return {
    tensors: new Map(tensors.map((tensor) => [nameOf(tensor), tensor])),
    prefix: sample?.name.slice(0, -nameOf(sample).length) ?? defaultPrefix,
    layer,
  };
}

function mayHaveBias(name: string, layer: Layer): boolean | undefined {
  if (/^self_attn\.[qkvo]_proj\./.test(name)) {
    return layer.attention_bias;
  }
  return /^mlp\.\w+_proj\./.test(name) ? layer.mlp_bias : true;
}

/** The names and shapes that the group must have. Of several alternatives, the one that it has most of counts. */
function* expectedIn(
  { tensors, layer }: Group,
  slots: readonly Slot[],
): Generator<[string, number[]]> {
  const sizes: Record<string, number> = sizesOf(layer);
  const numbers = [...tensors.keys()].map(
    (name) => /experts\.(\d+)\./.exec(name)?.[1],
  );
  const experts = sizes["experts"] || new Set(numbers.filter(Boolean)).size;
  const presentIn = (part: Part): number =>
    tensorsIn(part).filter(([name]) => tensors.has(name.replace("#", "0")))
      .length;
  for (const slot of slots) {
    const part =
      maxBy(
        [slot].flat().filter(({ fits }) => fits?.(layer) ?? true),
        presentIn,
      ) ?? {};
    if (presentIn(part) === 0 && part.isOptional?.(layer)) {
      continue;
    }
    for (const [name, shape] of tensorsIn(part)) {
      const expected = shape
        .split(" ")
        .map((size) => sizes[size] ?? Number.NaN);
      // A config can claim any number of experts, but the first that is missing ends the check.
      for (const expert of range(
        name.includes("#") ? Math.min(experts, tensors.size) : 1,
      )) {
        const own = name.replace("#", String(expert));
        yield [own, expected];
        const bias = own.replace(/weight$/, "bias");
        if (bias !== own && tensors.has(bias) && mayHaveBias(own, layer)) {
          yield [bias, expected.slice(0, 1)];
        }
      }
    }
  }
}

function foreignError(
  { name, config }: Checkpoint,
  tensor: TensorSpec,
): InputError {
  return new InputError(
    `${name} holds the tensor ${tensor.name}, which has no place in the ${architectureOf(config)} that its config describes.`,
    { fix: SAVE_AGAIN },
  );
}

function checkGroup(
  checkpoint: Checkpoint,
  group: Group,
  slots: readonly Slot[],
): void {
  const { name: model, prior } = checkpoint;
  const foreign = new Map(group.tensors);
  for (const [name, expected] of expectedIn(group, slots)) {
    const tensor = group.tensors.get(name);
    foreign.delete(name);
    // Each method of quantization packs and fuses in its own way.
    if (prior && (isExpert(`.${name}`) || (tensor && expected.length > 1))) {
      continue;
    }
    if (tensor === undefined) {
      throw new InputError(
        `${model} lacks the tensor ${group.prefix}${name}, which its config calls for.`,
        { fix: SAVE_AGAIN },
      );
    }
    const { shape } = tensor;
    if (
      shape.length !== expected.length ||
      expected.some((size, axis) => !Number.isNaN(size) && size !== shape[axis])
    ) {
      const given = expected.map((size) => (Number.isNaN(size) ? "any" : size));
      throw new InputError(
        `${tensor.name} in ${model} has the shape [${shape.join(", ")}], where the config gives [${given.join(", ")}].`,
        {
          fix: isUngathered(tensor, expected) ? GATHER : SAVE_AGAIN,
        },
      );
    }
  }
  const [first] = prior ? [] : foreign.values();
  if (first) {
    throw foreignError(checkpoint, first);
  }
}

function checkFamily(checkpoint: Checkpoint, family: Family): void {
  const { config, prior } = checkpoint;
  const model = dimensionsOf(config);
  const layers = layersOf(config);
  const [firstLayer] = layers;
  if (firstLayer === undefined) {
    return;
  }
  const tensors = unfuseExperts(tensorsOf(checkpoint), config)
    .filter(({ name }) => !towerOf(name) && !HARMLESS.test(innerName(name)))
    .map((tensor) => ({
      ...tensor,
      name: prior
        ? tensor.name.replace(/\.(weight_packed|qweight)$/, ".weight")
        : tensor.name,
    }));
  const byLayer = groupBy(tensors, ({ name }) => placeOf(name)?.layer);
  const [heads, outer] = partition(byLayer.get(undefined) ?? [], ({ name }) =>
    isHead(name),
  );
  const outside = groupOf(outer, firstLayer, "model.");
  checkGroup(checkpoint, outside, family.outer ?? [OUTER]);
  const headPrefix = headBeside(outside.prefix).replace("lm_head.weight", "");
  checkGroup(checkpoint, groupOf(heads, firstLayer, headPrefix), [
    {
      kept: { lm_head: "vocabulary hidden" },
      isOptional: () =>
        isTied(config) || config.text_config?.tie_word_embeddings === true,
    },
  ]);
  for (const [index, layer] of layers.entries()) {
    const prefix = `${outside.prefix}layers.${index}.`;
    const group = groupOf(byLayer.get(index) ?? [], layer, prefix);
    checkGroup(checkpoint, group, family.layer);
  }
  const drafts = model.num_nextn_predict_layers ?? model.num_mtp_modules ?? 0;
  const extra = tensors.find(
    ({ name }) => (placeOf(name)?.layer ?? 0) >= layers.length + drafts,
  );
  if (extra) {
    throw foreignError(checkpoint, extra);
  }
}

/** Refuses a tensor that is missing, misshapen or foreign. Returns warnings. */
export function verifyTensors(checkpoint: Checkpoint): string[] {
  const { name, config } = checkpoint;
  const tensors = tensorsOf(checkpoint);
  checkMerged(name, tensors);
  checkWrappers(
    name,
    tensors.map((tensor) => tensor.name),
    architectureOf(config),
  );
  const family = familyOf(config);
  if (family === undefined) {
    return [
      `Paddock does not know the tensors of ${architectureOf(config)}, so it has not checked that ${name} has them all.`,
    ];
  }
  checkFamily(checkpoint, family);
  const lacksProcessor =
    tensors.some((tensor) => towerOf(tensor.name)) &&
    !checkpoint.companions.some((file) =>
      file.name.endsWith("processor_config.json"),
    );
  return lacksProcessor
    ? [
        `${name} takes images or sound, but has no preprocessor_config.json, without which vLLM does not start. Copy that file from its base. Or serve text alone, with language-model-only: true under serving.vllm_args.`,
      ]
    : [];
}
