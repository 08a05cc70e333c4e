import { randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { digestOf } from "#base/digest.ts";
import { jsonText } from "#base/documents/parse-json.ts";
import { AccessError, InputError } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { describeRecipe, weightsName } from "../recipe/recipe.ts";
import type { Limits } from "../recipe/transfer-limits.ts";
import {
  readReceipts,
  removeAll,
  removeReceipts,
  writeReceipt,
} from "../store/receipts.ts";
import type { FileWriter, WeightStore } from "../store/store.ts";
import { filesPlace, readIndex, verify } from "../store/stored-weights.ts";
import {
  INDEX_FILE,
  STARTED_FILE,
  type StoredFile,
  type WeightsIndex,
} from "../store/weights-index.ts";
import { type Transfer, transferFiles } from "../transfer/transfer.ts";
import { type Making, makeFiles } from "./make-files.ts";

const CHOOSE_ANOTHER = "Choose a place that is empty or does not exist yet.";

export interface WeightsJob extends Making {
  store: WeightStore;
  limits: Limits;
  /** The files must lie at the top, so two runs of a Python engine cannot share the place. */
  isFlat?: boolean;
}

export interface StoredWeights {
  index: WeightsIndex;
  reused: boolean;
  copied_from?: string;
}

const discardingWriter: FileWriter = {
  write: () => Promise.resolve(),
  commit: () => Promise.resolve(),
  abort: () => Promise.resolve(),
};

/** Whether the job would make the weights that an index describes. */
async function wouldMake(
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
  const target = {
    create: () => Promise.resolve(discardingWriter),
    remove: () => Promise.resolve(),
  };
  const label = "Comparing with the stored weights";
  const files = await transferFiles({ ...job, target, label }, supervision);
  return isDeepStrictEqual(files, index.files);
}

/** Takes a place that is empty, or that an attempt at the same weights has taken. */
async function claim(
  { store, plan, origin }: WeightsJob,
  name: string | undefined,
  present: ReadonlyMap<string, number>,
): Promise<void> {
  const foreign = [...present.keys()].find((file) => !file.startsWith("."));
  if (foreign !== undefined && !present.has(STARTED_FILE)) {
    throw new InputError(
      `${store.location} is not empty: it holds ${foreign}.`,
      { fix: CHOOSE_ANOTHER },
    );
  }
  const own =
    name ??
    digestOf({
      origin,
      recipe: plan.recipe,
      files: plan.files.map((file) => file.name),
    });
  await store.putIfAbsent(STARTED_FILE, own);
  if ((await store.readText(STARTED_FILE)) !== own) {
    throw new InputError(
      `${store.location} holds other weights that are unfinished, or still being written.`,
      {
        fix: "Delete that place, or choose another.",
      },
    );
  }
}

/** No later attempt can use what was made of a faulty source. */
async function withdraw({ store, plan }: WeightsJob): Promise<void> {
  await removeReceipts(store);
  await removeAll(
    store,
    plan.files.map((file) => file.name),
  );
  await store.remove(STARTED_FILE);
}

/** Every attempt of the native engine writes the same bytes, so they share their files. */
async function storeShared(
  job: WeightsJob,
  {
    name,
    kept,
    isRepair,
  }: { name: string | undefined; kept: StoredFile[]; isRepair: boolean },
  supervision: Supervision,
): Promise<StoredWeights> {
  const { origin, plan, store, limits } = job;
  if (kept.length > 0) {
    supervision.progress.note(
      `Keeping ${plural(kept.length, "file")} that an earlier attempt finished.`,
    );
  }
  // Weights without a name come from a folder, which may change between two attempts.
  const onStored = async (file: StoredFile): Promise<void> => {
    if (name !== undefined && file.name.endsWith(".safetensors")) {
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
    const isSourceFaulty =
      error instanceof InputError && !(error instanceof AccessError);
    if (isSourceFaulty && !isRepair) {
      await withdraw(job).catch(() => undefined);
    }
    throw error;
  });
  const index: WeightsIndex = {
    format_version: 1,
    name,
    origin,
    recipe: plan.recipe,
    files,
  };
  await store.putIfAbsent(INDEX_FILE, jsonText(index));
  await removeReceipts(store);
  return { index, reused: false, copied_from };
}

/** Two runs of a Python engine give other bytes. Each has a folder, and the first index wins. */
async function storeApart(
  job: WeightsJob,
  name: string | undefined,
  supervision: Supervision,
): Promise<StoredWeights> {
  const { origin, plan, store, limits, isFlat } = job;
  const attempt = `attempt-${randomBytes(4).toString("hex")}`;
  const folder = isFlat ? undefined : attempt;
  const place = filesPlace(store, { folder });
  const take = async (): Promise<void> =>
    claim(job, isFlat ? attempt : name, await store.list());
  let taking: Promise<void> | undefined = take();
  await taking;
  if (isFlat) {
    // The place is fit. A kill in the hours that the engine works would leave it taken for good.
    await store.remove(STARTED_FILE);
    taking = undefined;
  }
  const target: Transfer["target"] = {
    create: async (file, size) => {
      await (taking ??= take());
      return place.create(file, size);
    },
    remove: (file) => place.remove(file),
  };
  const written: string[] = [];
  const onStored = (file: StoredFile): Promise<void> => {
    written.push(file.name);
    return Promise.resolve();
  };
  const removeOwn = async (): Promise<void> => {
    // The mark is another run's where this one failed to take it.
    await taking;
    await removeAll(place, [
      ...written,
      ...(isFlat && taking ? [STARTED_FILE] : []),
    ]);
  };
  const discard = (): Promise<void> => removeOwn().catch(() => undefined);

  const { files, copied_from } = await makeFiles(
    job,
    name,
    { target, limits, onStored },
    supervision,
  ).catch(async (error: unknown) => {
    await discard();
    throw error;
  });
  const { recipe } = plan;
  await store.putIfAbsent(
    INDEX_FILE,
    jsonText({ format_version: 1, name, origin, recipe, folder, files }),
  );
  const index = await readIndex(store);
  if (index.folder !== folder) {
    await discard();
    return { index, reused: true };
  }
  return { index, reused: false, copied_from };
}

/**
 * Puts weights in their place, unless they are there. It can be repeated or killed at any
 * moment, and it overwrites neither other weights nor files that are not its own.
 */
export async function storeWeights(
  job: WeightsJob,
  supervision: Supervision,
): Promise<StoredWeights> {
  const { origin, plan, store } = job;
  const { commit, subfolder } = origin;
  const name =
    commit === undefined
      ? undefined
      : weightsName({ commit, subfolder }, plan.recipe);
  const present = await store.list();

  if (!present.has(INDEX_FILE)) {
    if (plan.recipe.engine) {
      return storeApart(job, name, supervision);
    }
    await claim(job, name, present);
    const receipts = await readReceipts(store, present);
    const verdicts = await verify(store, receipts);
    const kept = receipts.filter((_, position) => verdicts[position]);
    return storeShared(job, { name, kept, isRepair: false }, supervision);
  }

  const index = await readIndex(store);
  if (!(await wouldMake(job, name, index, supervision))) {
    const held = `${index.origin.model_repo} as ${describeRecipe(index.recipe)}`;
    throw new InputError(
      `${store.location} already holds other weights: ${held}.`,
      { fix: CHOOSE_ANOTHER },
    );
  }
  // An index vouches for files of which the store keeps no checksum. A receipt does not.
  const place = filesPlace(store, index);
  const verdicts = await verify(place, index.files);
  const kept = index.files.filter(
    (_, position) => verdicts[position] !== false,
  );
  if (kept.length === index.files.length) {
    return { index, reused: true };
  }
  supervision.progress.note(
    `The weights in ${store.location} are damaged, and will be written again.`,
  );
  if (!plan.recipe.engine) {
    return storeShared(job, { name, kept, isRepair: true }, supervision);
  }
  await store.remove(INDEX_FILE);
  if (index.folder === undefined) {
    await removeAll(store, [
      ...index.files.map((file) => file.name),
      STARTED_FILE,
    ]);
  }
  return storeApart(job, name, supervision);
}
