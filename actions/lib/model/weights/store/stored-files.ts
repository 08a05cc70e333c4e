import type { ModelFiles } from "../checkpoint/source.ts";
import type { WeightStore } from "./store.ts";
import { filesStoreOf, readIndex } from "./stored-weights.ts";
import { INDEX_FILE } from "./weights-index.ts";

/** The files stored with a set of weights, in the subfolder that their index names, if any. */
export async function storedFiles(weights: WeightStore): Promise<ModelFiles> {
  const root = await weights.list();
  const store = root.has(INDEX_FILE)
    ? filesStoreOf(weights, await readIndex(weights))
    : weights;
  const sizes = store === weights ? root : await store.list();
  return {
    name: store.location,
    files: new Map([...sizes].map(([name, size]) => [name, { name, size }])),
    read: async ({ name }, start, length) =>
      length === 0 ? new Uint8Array() : store.read(name, start, start + length),
  };
}
