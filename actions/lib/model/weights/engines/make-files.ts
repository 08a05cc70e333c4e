import { explain } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import type { ModelSource } from "../checkpoint/source.ts";
import type { Calibration } from "../recipe/calibration.ts";
import type { WeightsPlan } from "../recipe/plan.ts";
import { describeRecipe } from "../recipe/recipe.ts";
import type { StoredFile, WeightsIndex } from "../store/weights-index.ts";
import {
  type Organization,
  copyPublished,
  findPublished,
} from "../transfer/published.ts";
import { type Destination, transferFiles } from "../transfer/transfer.ts";
import type { PythonSetup } from "./python-engine.ts";

/** What weights are made of, and with. */
export interface Making {
  source: ModelSource;
  origin: WeightsIndex["origin"];
  plan: WeightsPlan;
  calibration: Calibration | undefined;
  organization: Organization;
  pythonSetup: PythonSetup;
}

export interface Made {
  files: StoredFile[];
  /** The Hub repo that had them. */
  copied_from?: string;
}

/** Undefined where the Hub has no sound copy. Computing does not depend on it. */
async function copyFromHub(
  { origin, plan: { recipe }, organization }: Making,
  name: string,
  destination: Destination,
  supervision: Supervision,
): Promise<Made | undefined> {
  const published = await tolerate(supervision, () =>
    findPublished(organization, { ...origin, name, recipe }),
  );
  if (published?.state !== "same") {
    return undefined;
  }
  const { repo, index } = published;
  try {
    const files = await copyPublished(published, destination, supervision);
    return { files, copied_from: repo };
  } catch (error) {
    supervision.signal.throwIfAborted();
    const { fault, message } = explain(error);
    if (fault === "platform") {
      throw error;
    }
    supervision.progress.warn(`${message} ${repo} is not used.`);
    if (recipe.engine) {
      // Another run of the engine cuts its shards elsewhere.
      for (const file of index.files) {
        await destination.target.remove(file.name);
      }
    }
    return undefined;
  }
}

/** Writes the files of a set of weights: a copy of published ones, or else an engine's work. */
export async function makeFiles(
  making: Making,
  name: string | undefined,
  destination: Destination,
  supervision: Supervision,
): Promise<Made> {
  const copied =
    name && (await copyFromHub(making, name, destination, supervision));
  if (copied) {
    return copied;
  }
  const { recipe } = making.plan;
  if (recipe.engine) {
    const { runPythonEngine } = await import("./python-engine.ts");
    const job = {
      ...making,
      ...destination,
      recipe: { ...recipe, engine: recipe.engine },
    };
    return { files: await runPythonEngine(job, supervision) };
  }
  const label =
    recipe.mode === "none"
      ? "Copying"
      : `Quantizing to ${describeRecipe(recipe)}`;
  const transfer = { ...making, ...destination, label };
  return { files: await transferFiles(transfer, supervision) };
}
