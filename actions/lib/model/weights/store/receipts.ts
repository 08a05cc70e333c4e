// A receipt records a finished shard and its checksum, so that a later attempt can resume.

import pMap from "p-map";
import { parseJson } from "#base/documents/parse-json.ts";
import type { WeightStore } from "./store.ts";
import { storedFileSchema, type StoredFile } from "./weights-index.ts";

const RECEIPT = ".paddock-receipt-";
export const PARALLEL_LOOKUPS = 16;

/** Call this once the shard is completely stored and its source has been verified. */
export function writeReceipt(
  store: WeightStore,
  file: StoredFile,
): Promise<void> {
  return store.putIfAbsent(RECEIPT + file.name, JSON.stringify(file));
}

export function isReceipt(name: string): boolean {
  return name.startsWith(RECEIPT);
}

function receiptsAmong(present: ReadonlyMap<string, number>): string[] {
  return [...present.keys()].filter(isReceipt);
}

export async function readReceipts(
  store: WeightStore,
  present: ReadonlyMap<string, number>,
): Promise<StoredFile[]> {
  // A concurrent run may finish and delete the receipts, so a failed read is ignored.
  const texts = await pMap(
    receiptsAmong(present),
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

export async function removeReceipts(store: WeightStore): Promise<void> {
  await removeAll(store, receiptsAmong(await store.list()));
}
