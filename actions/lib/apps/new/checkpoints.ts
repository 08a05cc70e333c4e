// Finds the models that the arguments of `paddock new` mean, and names their files.

import { existsSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { partition, sortBy, uniq } from "es-toolkit";
import pMap from "p-map";
import picomatch from "picomatch";
import { InputError } from "#base/errors.ts";
import { listOf } from "#base/format.ts";
import type { Progress } from "#base/progress.ts";
import {
  ADAPTER_CONFIG_FILE,
  CONFIG_FILE,
} from "#model/weights/checkpoint/file-names.ts";
import {
  checkpointOf,
  parseModelReference,
  sourceOf,
} from "#model/weights/checkpoint/model-reference.ts";
import { PARALLEL_LOOKUPS } from "#model/weights/store/receipts.ts";
import { slugOf } from "./sweep.ts";

const PATTERN = /[*?[{]/;

/** The names in a folder or under an s3:// URL. None if it is a file, or does not exist. */
export type ListNames = (place: string) => Promise<string[]>;

export interface NamedModel {
  model: string;
  isLocal: boolean;
  /** Under submissions/, without the extension. */
  name: string;
}

function isPattern(model: string): boolean {
  return PATTERN.test(model) && !/^https?:/i.test(model) && !existsSync(model);
}

async function matchesOf(pattern: string, list: ListNames): Promise<string[]> {
  const [, parent = "", last = ""] =
    /^(.*\/)?([^/]*?)\/*$/s.exec(pattern.replace(/\/+$/, "")) ?? [];
  if (PATTERN.test(parent) && !existsSync(parent)) {
    throw new InputError(`${pattern} has a pattern before its last part.`, {
      fix: "Write one pattern for each folder, such as 's3://bucket/run-7/checkpoint-*'.",
    });
  }
  const names = await list(parent || ".");
  return names
    .filter((name) => picomatch.isMatch(name, last))
    .map((name) => parent + name);
}

/** The last part of a model's path, and the run's too if that is only a checkpoint's number. */
function nameOf(path: string): string {
  const { model_repo = "", subfolder = "" } = parseModelReference(path) ?? {};
  const parts = /^checkpoint-\d+$/.test(basename(model_repo))
    ? [basename(dirname(model_repo))]
    : [];
  return slugOf([...parts, basename(model_repo), subfolder].join("-"));
}

/** A sweep's files go in a folder with the name of their run, and sort as their steps do. */
export async function modelsOf(
  given: readonly string[],
  list: ListNames,
  progress: Progress,
): Promise<{ models: NamedModel[]; isSweep: boolean }> {
  const isSweep = given.length > 1 || given.some(isPattern);
  const matches = await pMap(given, (one) =>
    isPattern(one) ? matchesOf(one, list) : [one],
  );
  const found = await pMap(
    uniq(matches.flat()),
    async (model) => {
      const isLocal = existsSync(model) || sourceOf(model).isLocal;
      const path = isLocal ? resolve(model) : model;
      // A shell may have expanded the pattern, so a folder that is named is skipped like one that is matched.
      const isModel =
        !isSweep ||
        sourceOf(path).isOnHub ||
        (await list(path)).some(
          (name) => name === CONFIG_FILE || name === ADAPTER_CONFIG_FILE,
        );
      return {
        model,
        isLocal,
        path,
        isModel,
        ...checkpointOf({ model_repo: path }),
      };
    },
    { concurrency: PARALLEL_LOOKUPS },
  );
  const [kept, skipped] = partition(found, ({ isModel }) => isModel);
  if (kept.length === 0) {
    throw new InputError(`${given.join(" ")} matches no model.`, {
      fix: `A pattern's last part must match folders, on this machine or in a bucket, that hold ${CONFIG_FILE} or ${ADAPTER_CONFIG_FILE}.`,
    });
  }
  if (skipped.length > 0) {
    progress.note(
      `Skipped, for lack of a model: ${listOf(skipped.map(({ model }) => model))}`,
    );
  }
  const width = Math.max(...kept.map(({ step = 0 }) => String(step).length));
  const models = sortBy(kept, [({ path }) => dirname(path), "step", "run"]).map(
    ({ model, isLocal, path, run, step }) => {
      const stem = run.endsWith("/checkpoint-")
        ? "step-"
        : basename(`${run}0`).slice(0, -1);
      const own =
        step === undefined
          ? basename(path)
          : stem + String(step).padStart(width, "0");
      const name = isSweep
        ? join(slugOf(basename(dirname(path))), slugOf(own))
        : nameOf(path);
      return { model, isLocal, name };
    },
  );
  return { models, isSweep };
}
