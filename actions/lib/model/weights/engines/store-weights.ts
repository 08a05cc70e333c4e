import { randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { digestOf } from "#base/digest.ts";
import { jsonText } from "#base/documents/parse-json.ts";
import { AccessError, InputError, PlatformError } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { describeRecipe, weightsName } from "../recipe/recipe.ts";
import type { Limits } from "../recipe/transfer-limits.ts";
import { intactAmong } from "../store/read-back.ts";
import {
  readReceipts,
  removeAll,
  removeReceipts,
  writeReceipt,
} from "../store/receipts.ts";
import type { WeightStore } from "../store/store.ts";
import { filesStoreOf, readIndex, verify } from "../store/stored-weights.ts";
import {
  INDEX_FILE,
  STARTED_FILE,
  type StoredFile,
  type WeightsIndex,
} from "../store/weights-index.ts";
import { transferFiles } from "../transfer/transfer.ts";
import { type WeightsInputs, makeFiles } from "./make-files.ts";

const CHOOSE_ANOTHER =
  "Choose an output location that is empty or does not exist yet.";

export interface WeightsJob extends WeightsInputs {
  store: WeightStore;
  limits: Limits;
  /** Write the files at the top level, not in an attempt folder. Python engine runs then cannot overlap. */
  isFlat?: boolean;
}

export interface StoredWeights {
  index: WeightsIndex;
  reused: boolean;
  copied_from?: string;
}

/** Undefined for a folder that has not been hashed. */
export function nameOf({ origin, plan }: WeightsJob): string | undefined {
  const { commit, subfolder } = origin;
  return commit && weightsName({ commit, subfolder }, plan.recipe);
}

export function indexOf(job: WeightsJob, files: StoredFile[]): WeightsIndex {
  const { origin, plan } = job;
  const name = nameOf(job);
  return { format_version: 1, name, origin, recipe: plan.recipe, files };
}

/** Whether the job would produce the weights that `index` describes. */
async function matchesIndex(
  job: WeightsJob,
  name: string | undefined,
  index: WeightsIndex,
  supervision: Supervision,
): Promise<boolean> {
  if (name !== undefined && index.name !== undefined) {
    return name === index.name;
  }
  if (!isDeepStrictEqual(index.recipe, job.plan.recipe)) {
    return false;
  }
  const label = "Comparing with the stored weights";
  const files = await transferFiles({ ...job, label }, supervision);
  return isDeepStrictEqual(files, index.files);
}

/** Claims the location with STARTED_FILE. It must be empty, or already claimed for the same weights. */
export async function claimLocation(
  { store, plan, origin }: WeightsJob,
  name: string | undefined,
  present: ReadonlyMap<string, number>,
): Promise<void> {
  const unrelated = [...present.keys()].find((file) => !file.startsWith("."));
  if (unrelated !== undefined && !present.has(STARTED_FILE)) {
    throw new InputError(
      `${store.location} is not empty: it holds ${unrelated}.`,
      { fix: CHOOSE_ANOTHER },
    );
  }
  const marker =
    name ??
    digestOf({
      origin,
      recipe: plan.recipe,
      files: plan.files.map((file) => file.name),
    });
  await store.putIfAbsent(STARTED_FILE, marker);
  if ((await store.readText(STARTED_FILE)) !== marker) {
    throw new InputError(
      `${store.location} holds other weights that are unfinished, or still being written.`,
      {
        fix: "Delete the files there, or choose another output location.",
      },
    );
  }
}

/** The files of an earlier attempt that need not be written again. */
export async function keepIntact(
  store: WeightStore,
  files: readonly StoredFile[],
  { progress }: Supervision,
  verdicts?: readonly (boolean | undefined)[],
): Promise<StoredFile[]> {
  const known = verdicts ?? (await verify(store, files));
  const kept = await intactAmong(store, files, known, progress);
  if (kept.length > 0) {
    progress.note(
      `Keeping ${plural(kept.length, "file")} that an earlier attempt finished.`,
    );
  }
  return kept;
}

/** Cleans up after an invalid source, whose partial output no later attempt can use. */
async function removeUnfinished({ store, plan }: WeightsJob): Promise<void> {
  await removeReceipts(store);
  await removeAll(
    store,
    plan.files.map((file) => file.name),
  );
  await store.remove(STARTED_FILE);
}

/** Each shard has held its own part of a sample against the verified source. So if their samples agree, all parts are right. */
async function checkSamples(
  store: WeightStore,
  files: readonly StoredFile[],
): Promise<void> {
  const all = Object.fromEntries(
    files.flatMap(({ samples = {} }) => Object.entries(samples)),
  );
  const odd = files.find(({ samples = {} }) =>
    Object.entries(samples).some(([fold, digest]) => all[fold] !== digest),
  );
  if (odd) {
    await removeReceipts(store);
    throw new PlatformError(
      `${odd.name} and another shard were made from different samples of the same layer.`,
      {
        fix: "Run again. If it persists, a mirror or a proxy holds a damaged copy.",
      },
    );
  }
}

/**
 * The native engine is deterministic, so attempts write to the same files and can resume each other.
 * `keepsOutput` leaves the stored files in place even if the source turns out to be invalid.
 */
export async function storeResumable(
  job: WeightsJob,
  {
    name,
    kept,
    keepsOutput,
  }: { name: string | undefined; kept: StoredFile[]; keepsOutput: boolean },
  supervision: Supervision,
): Promise<StoredWeights> {
  const { store, limits } = job;
  // Unnamed weights get no receipts: their source is a folder, which may change between attempts.
  const onStored = async (file: StoredFile): Promise<void> => {
    if (name !== undefined) {
      await writeReceipt(store, file);
    }
  };
  const destination = { target: store, limits, kept, onStored };
  const { files, copied_from } = await makeFiles(
    job,
    name,
    destination,
    supervision,
  ).catch(async (error: unknown) => {
    const isSourceInvalid =
      error instanceof InputError && !(error instanceof AccessError);
    if (isSourceInvalid && !keepsOutput) {
      await removeUnfinished(job).catch(() => undefined);
    }
    throw error;
  });
  await checkSamples(store, files);
  const index = indexOf(job, files);
  await store.putIfAbsent(INDEX_FILE, jsonText(index));
  await removeReceipts(store);
  return { index, reused: false, copied_from };
}

/** Python engines are not deterministic, so each attempt has its own folder. The first to write the index wins. */
async function storePerAttempt(
  job: WeightsJob,
  name: string | undefined,
  supervision: Supervision,
): Promise<StoredWeights> {
  const { store, limits, isFlat } = job;
  const attempt = `attempt-${randomBytes(4).toString("hex")}`;
  const folder = isFlat ? undefined : attempt;
  const filesStore = filesStoreOf(store, { folder });
  const claim = async (): Promise<void> =>
    claimLocation(job, isFlat ? attempt : name, await store.list());
  let claiming: Promise<void> | undefined = claim();
  await claiming;
  if (isFlat) {
    // Release the claim until the first write, so that a kill during hours of quantizing leaves no stale claim.
    await store.remove(STARTED_FILE);
    claiming = undefined;
  }
  const target: WeightStore = {
    ...filesStore,
    create: async (file, size) => {
      await (claiming ??= claim());
      return filesStore.create(file, size);
    },
  };
  const written: string[] = [];
  const onStored = (file: StoredFile): Promise<void> => {
    written.push(file.name);
    return Promise.resolve();
  };
  const removeWritten = async (): Promise<void> => {
    // Throws if the claim failed, in which case STARTED_FILE belongs to another run and must stay.
    await claiming;
    await removeAll(filesStore, [
      ...written,
      ...(isFlat && claiming ? [STARTED_FILE] : []),
    ]);
  };
  const discard = (): Promise<void> => removeWritten().catch(() => undefined);

  const { files, copied_from } = await makeFiles(
    job,
    name,
    { target, limits, onStored },
    supervision,
  ).catch(async (error: unknown) => {
    await discard();
    throw error;
  });
  await store.putIfAbsent(
    INDEX_FILE,
    jsonText({ ...indexOf(job, files), folder }),
  );
  const index = await readIndex(store);
  if (index.folder !== folder) {
    await discard();
    return { index, reused: true };
  }
  return { index, reused: false, copied_from };
}

/**
 * Writes weights to the store, unless they are already there. It is safe to repeat or kill at any
 * moment, and never overwrites other weights or unrelated files.
 */
export async function storeWeights(
  job: WeightsJob,
  supervision: Supervision,
): Promise<StoredWeights> {
  const { plan, store } = job;
  const { progress } = supervision;
  const name = nameOf(job);
  const present = await store.list();

  if (!present.has(INDEX_FILE)) {
    if (plan.recipe.engine) {
      return storePerAttempt(job, name, supervision);
    }
    await claimLocation(job, name, present);
    const receipts = name ? await readReceipts(store, present) : [];
    const kept = await keepIntact(store, receipts, supervision);
    return storeResumable(job, { name, kept, keepsOutput: false }, supervision);
  }

  const index = await readIndex(store);
  if (!(await matchesIndex(job, name, index, supervision))) {
    const description = `${index.origin.model_repo} as ${describeRecipe(index.recipe)}`;
    throw new InputError(
      `${store.location} already holds other weights: ${description}.`,
      { fix: CHOOSE_ANOTHER },
    );
  }
  // If the store keeps no checksum, complete weights are trusted by their sizes, until one file is found damaged.
  const filesStore = filesStoreOf(store, index);
  const verdicts = await verify(filesStore, index.files);
  if (!verdicts.includes(false)) {
    await removeReceipts(store, present);
    return { index, reused: true };
  }
  progress.note(
    `The weights in ${store.location} are damaged, and will be written again.`,
  );
  if (!plan.recipe.engine) {
    const kept = await keepIntact(
      filesStore,
      index.files,
      supervision,
      verdicts,
    );
    return storeResumable(job, { name, kept, keepsOutput: true }, supervision);
  }
  await store.remove(INDEX_FILE);
  if (index.folder === undefined) {
    await removeAll(store, [
      ...index.files.map((file) => file.name),
      STARTED_FILE,
    ]);
  }
  return storePerAttempt(job, name, supervision);
}
