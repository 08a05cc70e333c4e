// Finds what is Paddock's in a store.

import pMap from "p-map";
import type { OpenUpload, S3Objects } from "#adapters/s3/objects.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import type { StoredObject } from "#base/object-store.ts";
import { isModelFile } from "#model/weights/checkpoint/checkpoint.ts";
import { PARALLEL_LOOKUPS, isReceipt } from "#model/weights/store/receipts.ts";
import {
  ATTEMPT_FOLDER,
  INDEX_FILE,
  STARTED_FILE,
  weightsIndexSchema,
} from "#model/weights/store/weights-index.ts";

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
  const fileOf = (key: string): string => {
    const attempt = attemptOf(key);
    return key.slice(folder.length + (attempt ? attempt.length + 1 : 0));
  };
  /** All that can be told of a key where no index speaks for it. */
  const looksOurs = ({ key }: { key: string }): boolean => {
    const file = fileOf(key);
    return !file.includes("/") && (isModelFile(file) || isReceipt(file));
  };
  const isOurs = ({ key }: { key: string }): boolean => {
    const [attempt, file] = [attemptOf(key), fileOf(key)];
    if (index && attempt === index.folder) {
      return index.files.some((one) => one.name === file) || isReceipt(file);
    }
    const isBesideIndex = index !== undefined && attempt === undefined;
    return !isBesideIndex && looksOurs({ key });
  };
  const files = objects.filter(isOurs);
  const marks = [...named(INDEX_FILE), ...named(STARTED_FILE)];
  const foreign = objects.filter((one) => !isOurs(one) && !marks.includes(one));
  // The mark lets a later upload use a place that holds others' keys. It goes where a later
  // survey, which has no index, would take one of those for ours.
  const keepsMark = foreign.length > 0 && !foreign.some(looksOurs);
  return {
    url: store.location + folder,
    objects: [
      ...named(INDEX_FILE),
      ...files,
      ...(keepsMark ? [] : named(STARTED_FILE)),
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
