// Plans what the balanced method reads ahead, from which it takes each column's factor.

import { compact, range, uniq } from "es-toolkit";
import { familyOf, layersOf } from "../checkpoint/architectures.ts";
import type { Checkpoint } from "../checkpoint/checkpoint.ts";
import { DTYPE_BYTES } from "../checkpoint/dtypes.ts";
import type { Fold } from "../checkpoint/folds.ts";
import { sizesOf } from "../checkpoint/layer-parts.ts";
import {
  type SourceTensor,
  bytesOf,
  elementsOf,
} from "../checkpoint/safetensors.ts";
import { placeOf } from "../checkpoint/tensor-names.ts";
import { floatOf, merged } from "./plan-shard.ts";
import type { FoldPlan, Sample, Span } from "./spans.ts";

const RUNS = 8;
const RUN_ROWS = 32;
/** Up to this many values, one request for all of them is quicker than one for each run. */
const SMALL = 2 ** 20;

interface Located extends SourceTensor {
  file: string;
  position: number;
}

function storedBytesOf(tensor: SourceTensor): number {
  return bytesOf({ ...tensor, dtype: tensor.storedAs ?? tensor.dtype });
}

/** The layers' tensors, by keys such as "3 mlp.up_proj.weight". */
function locate({ shards }: Checkpoint): Map<string, Located> {
  const located = new Map<string, Located>();
  for (const { file, headerBytes, tensors } of shards) {
    let position = headerBytes;
    for (const tensor of tensors) {
      const place = !tensor.isDropped && placeOf(tensor.name);
      if (place) {
        const key = `${place.layer} ${place.name}`;
        located.set(key, { ...tensor, file: file.name, position });
      }
      position += storedBytesOf(tensor);
    }
  }
  return located;
}

/** Evenly spaced runs among the last `rows` rows. */
function sampleOf(
  tensor: Located,
  { adapter }: Checkpoint,
  rows = tensor.shape.at(-2) ?? 1,
): Sample {
  const { name, shape, file, position } = tensor;
  const [dtype, columns] = [floatOf(tensor), shape.at(-1) ?? 1];
  const rowBytes = columns * DTYPE_BYTES[tensor.storedAs ?? dtype];
  const first = (shape.at(-2) ?? 1) - rows;
  const isWhole = rows <= RUNS * RUN_ROWS || rows * columns <= SMALL;
  const spacing = (rows - RUN_ROWS) / (RUNS - 1);
  const runs = range(isWhole ? 1 : RUNS).map((run) => ({
    offset: (first + Math.round(run * spacing)) * rowBytes,
    length: (isWhole ? rows : RUN_ROWS) * rowBytes,
  }));
  const widened: Span = {
    action: "merge",
    name,
    bytes: bytesOf(tensor),
    from: dtype,
    to: "F32",
    columns,
    next: {
      action: "copy",
      name,
      bytes: elementsOf(tensor) * DTYPE_BYTES.F32,
      position: 0,
    },
  };
  const updates = adapter?.updates.get(name) ?? [];
  const span = merged(tensor, tensor, updates, widened);
  return { name, dtype, shape, file, position, span, runs };
}

/** Where one matrix holds all the readers, the values follow the queries and the keys, or the gate. */
function valueRowsOf(
  { kind, readers }: Fold,
  rows: number,
  outputColumns: number,
): number {
  if (readers.length > 1) {
    return rows;
  }
  return kind === "mlp" ? outputColumns : (rows - outputColumns) / 2;
}

/** The folds that have a tensor in each source file. */
export function planFolds(checkpoint: Checkpoint): Map<string, FoldPlan[]> {
  const { config, shards } = checkpoint;
  const located = locate(checkpoint);
  const byFile = new Map<string, FoldPlan[]>(
    shards.map(({ file }) => [file.name, []]),
  );
  for (const [index, layer] of layersOf(config).entries()) {
    const find = (module?: string, part = "weight"): Located | undefined =>
      located.get(`${index} ${module}.${part}`);
    for (const fold of familyOf(config)?.folds ?? []) {
      const { kind, normOffset } = fold;
      const readers = compact(fold.readers.map((module) => find(module)));
      const [norm, values] = [find(fold.norm), readers.at(-1)];
      if (!norm || !values || readers.length < fold.readers.length) {
        continue;
      }
      const output = find(fold.output);
      const bias = find(fold.readers.at(-1), "bias");
      const valueRows = valueRowsOf(
        fold,
        values.shape[0] ?? 0,
        output?.shape[1] ?? 0,
      );
      const files = uniq(
        compact([norm, ...readers, bias, output]).map(({ file }) => file),
      );
      const plan: FoldPlan = {
        kind,
        normOffset,
        sharedAs: files.length > 1 ? `${index}.${kind}` : undefined,
        readers: readers.map(({ name }) => name),
        norm: sampleOf(norm, checkpoint),
        values: sampleOf(values, checkpoint, valueRows),
        bias: bias && sampleOf(bias, checkpoint),
        valueRows,
        output: output && sampleOf(output, checkpoint),
        headSize: kind === "mlp" ? valueRows : sizesOf(layer).head,
      };
      files.forEach((file) => byFile.get(file)?.push(plan));
    }
  }
  return byFile;
}
