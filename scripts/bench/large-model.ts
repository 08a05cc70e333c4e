import { closeSync, openSync, writeFileSync } from "node:fs";
import { sum } from "es-toolkit";
import { seededRandom } from "#base/statistics.ts";
import { MIB } from "#base/units.ts";
import { toBits } from "../../test/support/floats.ts";
import {
  type Model,
  type Tensor,
  describeModel,
  headerOf,
  sizeOf,
  writeModel,
} from "../../test/support/models.ts";

/** Llama 3 8B's layers, with a smaller vocabulary. */
const SHAPE = {
  hidden: 4096,
  heads: 32,
  keyValueHeads: 8,
  headSize: 128,
  feedForward: 14_336,
  vocabulary: 32_000,
};
export const SHARD_BYTES = 1.2e9;
const POOL_VALUES = 4 * MIB;

/** A pool of normally distributed weights (standard deviation 0.02). Tensors are slices of it. */
export function weightPool(): Uint8Array {
  const random = seededRandom("benchmark");
  const normal = (): number =>
    Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
  return new Uint8Array(
    Uint16Array.from({ length: POOL_VALUES }, () =>
      toBits("BF16", 0.02 * normal()),
    ).buffer,
  );
}

/** A bf16 Llama of at least the given size. */
export function largeModel(
  leastBytes: number,
  vocabulary = SHAPE.vocabulary,
): Model {
  const modelOf = (layers: number): Model =>
    describeModel({ ...SHAPE, vocabulary, layers });
  const [bare, layered] = [bytesOf(modelOf(0)), bytesOf(modelOf(1))];
  return modelOf(
    Math.max(1, Math.ceil((leastBytes - bare) / (layered - bare))),
  );
}

export function bytesOf({ tensors }: Model): number {
  return sum(tensors.map(sizeOf));
}

/** Writes the model in shards, and returns its actual size. */
export function writeLargeModel(folder: string, leastBytes: number): number {
  const model = largeModel(leastBytes);
  const pool = weightPool();
  const random = seededRandom("offsets");

  const write = (path: string, tensors: readonly Tensor[]): void => {
    const { header, dataBytes } = headerOf(tensors);
    const file = openSync(path, "w");
    writeFileSync(file, header);
    for (let rest = dataBytes; rest > 0;) {
      const start = 2 * Math.floor(random() * POOL_VALUES);
      const piece = pool.subarray(start, start + rest);
      writeFileSync(file, piece);
      rest -= piece.length;
    }
    closeSync(file);
  };
  writeModel(folder, model, {
    shards: Math.ceil(bytesOf(model) / SHARD_BYTES),
    write,
  });
  return bytesOf(model);
}
