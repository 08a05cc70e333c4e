import { loadTokenizer, type ModelTokenizer } from "#model/prompt/tokenizer.ts";
import type { WeightStore } from "#model/weights/store/store.ts";
import { filesPlace, readIndex } from "#model/weights/store/stored-weights.ts";
import { INDEX_FILE } from "#model/weights/store/weights-index.ts";

/** The tokenizer that lies with a set of weights, or in the folder that their index names. */
export async function loadStoredTokenizer(
  weights: WeightStore,
): Promise<ModelTokenizer> {
  const top = await weights.list();
  const place = top.has(INDEX_FILE)
    ? filesPlace(weights, await readIndex(weights))
    : weights;
  const sizes = place === weights ? top : await place.list();
  return loadTokenizer({
    name: place.location,
    files: new Map([...sizes].map(([name, size]) => [name, { name, size }])),
    read: async ({ name }, start, length) =>
      length === 0 ? new Uint8Array() : place.read(name, start, start + length),
  });
}
