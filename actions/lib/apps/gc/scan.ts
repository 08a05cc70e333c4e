// Finds the objects in a store that Paddock wrote.

import { difference } from "es-toolkit";
import pMap from "p-map";
import type { OpenUpload, S3Objects } from "#adapters/s3/objects.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import type { StoredObject } from "#base/object-store.ts";
import {
  ADAPTER_CONFIG_FILE,
  isModelFile,
} from "#model/weights/checkpoint/file-names.ts";
import { PARALLEL_LOOKUPS, isReceipt } from "#model/weights/store/receipts.ts";
import {
  ATTEMPT_FOLDER,
  INDEX_FILE,
  STARTED_FILE,
  weightsIndexSchema,
} from "#model/weights/store/weights-index.ts";

export const OWNER_MARKER = ".paddock-owner-";
const WEIGHTS_FOLDER = /^[0-9a-f]{32}\/$/;

/** The folder of one set of weights, complete or not. Keys are relative to the store's root. */
export interface WeightsFolder {
  url: string;
  /** In deletion order: the index first, and last the started marker, which shows that Paddock made the folder. */
  objects: StoredObject[];
  /** The subset of `objects` in attempt folders other than the one that the index points to. */
  superseded: StoredObject[];
  uploads: OpenUpload[];
}

export interface StoreScan {
  store: S3Objects;
  /** The owner ids of the repositories that have run gc on this store. */
  owners: string[];
  folders: WeightsFolder[];
}

/** Undefined if Paddock did not create the folder, or cannot parse its index. */
async function scanFolder(
  store: S3Objects,
  folder: string,
  uploads: readonly OpenUpload[],
): Promise<WeightsFolder | undefined> {
  const name = folder.slice(0, -1);
  const objects = await store.list(folder);
  const named = (file: string): StoredObject[] =>
    objects.filter(({ key }) => key === folder + file);
  const text =
    named(INDEX_FILE).length > 0
      ? await store.read(folder + INDEX_FILE)
      : undefined;
  const index = parseJson(text ?? "", weightsIndexSchema);
  const storedName =
    text === undefined ? await store.read(folder + STARTED_FILE) : index?.name;
  if (storedName !== name) {
    return undefined;
  }
  const attemptOf = (key: string): string | undefined => {
    const segments = key.split("/");
    return segments.length === 3 && ATTEMPT_FOLDER.test(segments[1] ?? "")
      ? segments[1]
      : undefined;
  };
  const fileOf = (key: string): string => {
    const attempt = attemptOf(key);
    return key.slice(folder.length + (attempt ? attempt.length + 1 : 0));
  };
  /** Guesses from the file name alone, for a key that no index covers. */
  const looksOurs = ({ key }: { key: string }): boolean => {
    const file = fileOf(key);
    return (
      !file.includes("/") &&
      (isModelFile(file) || file === ADAPTER_CONFIG_FILE || isReceipt(file))
    );
  };
  const isOurs = ({ key }: { key: string }): boolean => {
    const [attempt, file] = [attemptOf(key), fileOf(key)];
    if (index && attempt === index.folder) {
      return (
        index.files.some((entry) => entry.name === file) || isReceipt(file)
      );
    }
    const isBesideIndex = index !== undefined && attempt === undefined;
    return !isBesideIndex && looksOurs({ key });
  };
  const files = objects.filter(isOurs);
  const markers = [...named(INDEX_FILE), ...named(STARTED_FILE)];
  const foreign = difference(objects, [...files, ...markers]);
  // Keep the started marker, so that a later upload can reuse a folder that holds foreign files. But if
  // one looks like ours, drop the marker: the next scan has no index, and would delete that file.
  const keepsMarker = foreign.length > 0 && !foreign.some(looksOurs);
  return {
    url: store.location + folder,
    objects: [
      ...named(INDEX_FILE),
      ...files,
      ...(keepsMarker ? [] : named(STARTED_FILE)),
    ],
    superseded: files.filter(
      ({ key }) => index && (attemptOf(key) ?? index.folder) !== index.folder,
    ),
    uploads: uploads.filter(
      (upload) => upload.key.startsWith(folder) && isOurs(upload),
    ),
  };
}

export async function scanStore(store: S3Objects): Promise<StoreScan> {
  const keys = (await store.listTop()).map(({ key }) => key);
  const uploads = await store.openUploads();
  const folders = await pMap(
    keys.filter((key) => WEIGHTS_FOLDER.test(key)),
    (folder) => scanFolder(store, folder, uploads),
    { concurrency: PARALLEL_LOOKUPS },
  );
  return {
    store,
    owners: keys
      .filter((key) => key.startsWith(OWNER_MARKER))
      .map((key) => key.slice(OWNER_MARKER.length)),
    folders: folders.filter((found) => found !== undefined),
  };
}
