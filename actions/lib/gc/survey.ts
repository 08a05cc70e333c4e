// Finds what is Paddock's in a store.

import pMap from "p-map";
import type { OpenUpload, S3Objects } from "../adapters/s3-objects.ts";
import { parseJson } from "../documents/parse-json.ts";
import type { StoredObject } from "../object-store.ts";
import { isModelFile } from "../weights/checkpoint.ts";
import { PARALLEL_LOOKUPS, isReceipt } from "../weights/receipts.ts";
import {
  ATTEMPT_FOLDER,
  INDEX_FILE,
  STARTED_FILE,
  weightsIndexSchema,
} from "../weights/weights-index.ts";

export const OWNER_MARK = ".paddock-owner-";
const WEIGHTS_FOLDER = /^[0-9a-f]{32}\/$/;

/** The folder of one set of weights, whole or not. Keys are from the top of the store. */
export interface Place {
  url: string;
  /** In the order of deletion: the index first, and last the mark that makes the place ours. */
  objects: StoredObject[];
  /** Those among them that are in the folder of an attempt that lost. */
  lost: StoredObject[];
  uploads: OpenUpload[];
}

export interface Survey {
  store: S3Objects;
  /** The repositories whose gc has been here. */
  owners: string[];
  places: Place[];
}

/** Undefined where Paddock did not make the folder, or cannot read its index. */
async function surveyPlace(
  store: S3Objects,
  folder: string,
  uploads: readonly OpenUpload[],
): Promise<Place | undefined> {
  const name = folder.slice(0, -1);
  const objects = await store.list(folder);
  const named = (file: string): StoredObject[] =>
    objects.filter(({ key }) => key === folder + file);
  const text =
    named(INDEX_FILE).length > 0
      ? await store.read(folder + INDEX_FILE)
      : undefined;
  const index = parseJson(text ?? "", weightsIndexSchema);
  const claimant =
    text === undefined ? await store.read(folder + STARTED_FILE) : index?.name;
  if (claimant !== name) {
    return undefined;
  }
  const attemptOf = (key: string): string | undefined => {
    const steps = key.split("/");
    return steps.length === 3 && ATTEMPT_FOLDER.test(steps[1] ?? "")
      ? steps[1]
      : undefined;
  };
  const isOurs = ({ key }: { key: string }): boolean => {
    const attempt = attemptOf(key);
    const file = key.slice(folder.length + (attempt ? attempt.length + 1 : 0));
    return index && attempt === index.folder
      ? index.files.some((one) => one.name === file) || isReceipt(file)
      : !file.includes("/") && (isModelFile(file) || isReceipt(file));
  };
  const files = objects.filter(isOurs);
  const marks = [...named(INDEX_FILE), ...named(STARTED_FILE)];
  // Without its mark, a place that holds others' keys would be refused by a later upload.
  const isShared = files.length + marks.length < objects.length;
  return {
    url: store.location + folder,
    objects: [
      ...named(INDEX_FILE),
      ...files,
      ...(isShared ? [] : named(STARTED_FILE)),
    ],
    lost: files.filter(
      ({ key }) => index && (attemptOf(key) ?? index.folder) !== index.folder,
    ),
    uploads: uploads.filter(
      (upload) => upload.key.startsWith(folder) && isOurs(upload),
    ),
  };
}

export async function surveyStore(store: S3Objects): Promise<Survey> {
  const keys = (await store.listTop()).map(({ key }) => key);
  const uploads = await store.openUploads();
  const places = await pMap(
    keys.filter((key) => WEIGHTS_FOLDER.test(key)),
    (folder) => surveyPlace(store, folder, uploads),
    { concurrency: PARALLEL_LOOKUPS },
  );
  return {
    store,
    owners: keys
      .filter((key) => key.startsWith(OWNER_MARK))
      .map((key) => key.slice(OWNER_MARK.length)),
    places: places.filter((place) => place !== undefined),
  };
}
