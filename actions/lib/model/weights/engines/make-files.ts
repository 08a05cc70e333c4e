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

/** The source, plan and tools needed to produce a set of weights. */
export interface WeightsInputs {
  source: ModelSource;
  origin: WeightsIndex["origin"];
  plan: WeightsPlan;
  calibration: Calibration | undefined;
  organization: Organization;
  pythonSetup: PythonSetup;
}

export interface WrittenFiles {
  files: StoredFile[];
  /** The Hub repo that the files were copied from, if any. */
  copied_from?: string;
}

/** Copies published weights. Returns undefined if the Hub has no valid copy or the lookup fails. */
async function copyFromHub(
  { origin, plan: { recipe }, organization }: WeightsInputs,
  name: string,
  destination: Destination,
  supervision: Supervision,
): Promise<WrittenFiles | undefined> {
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
    supervision.progress.warn(`${message} Ignoring ${repo}.`);
    if (recipe.engine) {
      // Remove the partial copy: a Python engine may split its output into different shards.
      for (const file of index.files) {
        await destination.target.remove(file.name);
      }
    }
    return undefined;
  }
}

/** Writes the weights' files: copied from the Hub if they are published there, otherwise from the source. */
export async function makeFiles(
  inputs: WeightsInputs,
  name: string | undefined,
  destination: Destination,
  supervision: Supervision,
): Promise<WrittenFiles> {
  const copied =
    name && (await copyFromHub(inputs, name, destination, supervision));
  if (copied) {
    return copied;
  }
  const { recipe } = inputs.plan;
  if (recipe.engine) {
    const { runPythonEngine } = await import("./python-engine.ts");
    const job = {
      ...inputs,
      ...destination,
      recipe: { ...recipe, engine: recipe.engine },
    };
    return { files: await runPythonEngine(job, supervision) };
  }
  const label =
    recipe.mode === "none"
      ? "Copying"
      : `Quantizing to ${describeRecipe(recipe)}`;
  const transfer = { ...inputs, ...destination, label };
  return { files: await transferFiles(transfer, supervision) };
}
