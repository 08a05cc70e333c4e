// A receipt records a finished shard and its checksum, so that a later attempt can resume.

import pMap from "p-map";
import { parseJson } from "#base/documents/parse-json.ts";
import type { WeightStore } from "./store.ts";
import { type StoredFile, isShard, storedFileSchema } from "./weights-index.ts";

const RECEIPT = ".paddock-receipt-";
export const PARALLEL_LOOKUPS = 16;

/**
 * Call this once the file is completely stored and its source has been verified. Only a shard gets a receipt.
 * `tag` identifies the source's content, where the weights have no name that does.
 */
export async function writeReceipt(
  store: WeightStore,
  file: StoredFile,
  tag = "",
): Promise<void> {
  if (isShard(file.name)) {
    // vLLM's S3 loader reads every file that ends in .safetensors.
    await store.putIfAbsent(
      `${RECEIPT}${tag}${file.name}.done`,
      JSON.stringify(file),
    );
  }
}

export function isReceipt(name: string): boolean {
  return name.startsWith(RECEIPT);
}

function receiptsAmong(
  present: ReadonlyMap<string, number>,
  tag = "",
): string[] {
  return [...present.keys()].filter((name) => name.startsWith(RECEIPT + tag));
}

export async function readReceipts(
  store: WeightStore,
  present: ReadonlyMap<string, number>,
  tag?: string,
): Promise<StoredFile[]> {
  // A concurrent run may finish and delete the receipts, so a failed read is ignored.
  const texts = await pMap(
    receiptsAmong(present, tag),
    (name) => store.readText(name).catch(() => ""),
    { concurrency: PARALLEL_LOOKUPS },
  );
  return texts.flatMap((text) => parseJson(text, storedFileSchema) ?? []);
}

export async function removeAll(
  store: WeightStore,
  names: readonly string[],
): Promise<void> {
  await pMap(names, (name) => store.remove(name), {
    concurrency: PARALLEL_LOOKUPS,
  });
}

export async function removeReceipts(
  store: WeightStore,
  present?: ReadonlyMap<string, number>,
): Promise<void> {
  await removeAll(store, receiptsAmong(present ?? (await store.list())));
}
