// Plans the output of one safetensors file.

import { compact } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import { DTYPE_BYTES, type FloatDtype, isFloat } from "../checkpoint/dtypes.ts";
import type { Slice } from "../checkpoint/fused-experts.ts";
import {
  type FileLayout,
  type Shard,
  type SourceTensor,
  type TensorSpec,
  bytesOf,
  elementsOf,
  layOutFile,
} from "../checkpoint/safetensors.ts";
import type { SourceFile } from "../checkpoint/source.ts";
import type { Update } from "../checkpoint/update.ts";
import { GATHER } from "../checkpoint/wrappers.ts";
import { compressedFormOf } from "./compressed-tensors.ts";
import { formatOf, tileOf } from "./formats.ts";
import type { QuantizingRecipe } from "./recipe.ts";
import type { FoldPlan, Span } from "./spans.ts";

export interface FilePlan {
  name: string;
  size: number;
  source: SourceFile;
  /** The spans cover the whole source file, in order. */
  spans: Span[];
  /** For the balanced method, the folds that have a tensor in the file. */
  folds?: FoldPlan[];
}

/** What is done to a model's tensors. */
export interface Treatment {
  slicesOf: (tensor: TensorSpec) => Slice[];
  updates: ReadonlyMap<string, Update[]> | undefined;
  /** Absent if no tensor is quantized. Fused experts then stay fused. */
  quantizing?: {
    recipe: QuantizingRecipe;
    isProjection: (tensor: TensorSpec) => boolean;
  };
}

function copySpan(tensor: TensorSpec, position: number): Span {
  // Some models keep an infinite clipping bound as a scalar.
  const mustBeFinite =
    isFloat(tensor.dtype) && tensor.shape.length > 0 ? tensor.dtype : undefined;
  return {
    action: "copy",
    name: tensor.name,
    bytes: bytesOf(tensor),
    position,
    mustBeFinite,
  };
}

export function copyShard({ file, headerBytes, tensors }: Shard): FilePlan {
  const spans: Span[] = [
    { action: "copy", name: file.name, bytes: headerBytes, position: 0 },
  ];
  let position = headerBytes;
  for (const tensor of tensors) {
    spans.push(copySpan(tensor, position));
    position += bytesOf(tensor);
  }
  return { name: file.name, size: file.size, source: file, spans };
}

export function floatOf({ name, dtype }: TensorSpec): FloatDtype {
  if (!isFloat(dtype)) {
    throw new InputError(
      `${name} is ${dtype}, but config.json has no quantization_config.`,
      {
        fix: "Submit the model in bf16, f16 or f32, or restore the config of its quantization.",
      },
    );
  }
  return dtype;
}

function quantizeSpan(
  tensor: TensorSpec,
  recipe: QuantizingRecipe,
  { positionOf }: FileLayout,
): Span {
  const dtype = floatOf(tensor);
  const [rows, columns] = tensor.shape;
  if (!rows || !columns || tensor.shape.length !== 2) {
    throw new InputError(
      `${tensor.name} has the shape [${tensor.shape.join(", ")}], but must be a matrix.`,
      {
        fix: GATHER,
      },
    );
  }
  const { codes, scales, zeroPoints, shape } = compressedFormOf(tensor, recipe);
  const {
    codes: { bits: codeBits },
    hasZeroPoints,
  } = formatOf(recipe);
  return {
    action: "quantize",
    name: tensor.name,
    bytes: bytesOf(tensor),
    matrix: {
      dtype,
      rows,
      columns,
      tile: tileOf(recipe, columns),
      codeBits,
      hasZeroPoints,
    },
    codesPosition: positionOf(codes),
    scalesPosition: positionOf(scales),
    zeroPointsPosition: zeroPoints && positionOf(zeroPoints),
    shape: shape && {
      position: positionOf(shape),
      bytes: new Uint8Array(BigInt64Array.from(tensor.shape, BigInt).buffer),
    },
  };
}

/** Puts the adapter's updates of a slice before its span, and before those the change to the base's dtype. */
export function merged(
  slice: Slice,
  { storedAs }: SourceTensor,
  updates: readonly Update[],
  span: Span,
): Span {
  const step = (next: Span, update?: Update, stored = slice.dtype): Span => ({
    action: "merge",
    name: slice.name,
    bytes: elementsOf(slice) * DTYPE_BYTES[stored],
    from: floatOf({ ...slice, dtype: stored }),
    to: floatOf(slice),
    columns: slice.shape.at(-1) ?? 1,
    update,
    next,
  });
  const updated = updates.reduceRight(
    (next, update) => step(next, update),
    span,
  );
  return storedAs ? step(updated, undefined, storedAs) : updated;
}

export interface ShardPlan {
  plan: FilePlan;
  outputs: TensorSpec[];
}

export function planShard(
  shard: Shard,
  { slicesOf, updates, quantizing }: Treatment,
): ShardPlan {
  const { file, headerBytes, tensors } = shard;
  const recipeOf = (tensor: TensorSpec): QuantizingRecipe | undefined =>
    quantizing?.isProjection(tensor) ? quantizing.recipe : undefined;
  const kept = tensors.filter((tensor) => !tensor.isDropped);
  const outputs = (
    quantizing
      ? kept.flatMap(slicesOf).flatMap((slice) => slice.transposed ?? slice)
      : kept
  ).flatMap((tensor) => {
    const recipe = recipeOf(tensor);
    const form = recipe && compressedFormOf(tensor, recipe);
    return form
      ? compact([form.codes, form.scales, form.zeroPoints, form.shape])
      : tensor;
  });
  const layout = layOutFile(outputs);

  const spanOf = (slice: Slice): Span => {
    const {
      name,
      shape: [rows = 0, columns = 0],
      transposed,
    } = slice;
    if (transposed) {
      const parts = transposed.map(spanOf);
      return {
        action: "transpose",
        name,
        bytes: bytesOf(slice),
        dtype: floatOf(slice),
        rows,
        columns,
        parts,
      };
    }
    const recipe = recipeOf(slice);
    return recipe
      ? quantizeSpan(slice, recipe, layout)
      : copySpan(slice, layout.positionOf(slice));
  };
  const spansOf = (tensor: SourceTensor): Span[] =>
    tensor.isDropped
      ? [{ action: "replace", name: tensor.name, bytes: bytesOf(tensor) }]
      : slicesOf(tensor).map((slice, index) => {
          const span = quantizing
            ? spanOf(slice)
            : copySpan(
                slice,
                layout.positionOf(tensor) + index * bytesOf(slice),
              );
          return merged(slice, tensor, updates?.get(slice.name) ?? [], span);
        });

  const piece = { position: 0, bytes: layout.header };
  const header: Span = {
    action: "replace",
    name: file.name,
    bytes: headerBytes,
    piece,
  };
  const spans = [header, ...tensors.flatMap(spansOf)];
  return {
    plan: {
      name: shard.name ?? file.name,
      size: layout.size,
      source: file,
      spans,
    },
    outputs,
  };
}
