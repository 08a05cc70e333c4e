// Quantized weights in the operator's organization on the Hub, under names such as <name>-FP8.

import { parseJson } from "#base/documents/parse-json.ts";
import { AccessError, InputError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { readWholeModel } from "../checkpoint/checkpoint.ts";
import { sourceOf } from "../checkpoint/model-reference.ts";
import { type ModelSource, readText } from "../checkpoint/source.ts";
import { formatOf } from "../recipe/formats.ts";
import { planWeights } from "../recipe/plan.ts";
import { type Recipe, weightsName } from "../recipe/recipe.ts";
import {
  INDEX_FILE,
  type StoredFile,
  type WeightsIndex,
  weightsIndexSchema,
} from "../store/weights-index.ts";
import { type Destination, transferFiles } from "./transfer.ts";

const MAX_REPO_NAME_LENGTH = 96;

export interface WantedWeights {
  model_repo: string;
  name: string;
  recipe: Recipe;
}

export type Published = { repo: string } & (
  | { state: "absent" }
  /** The repo was created, but nothing was committed. */
  | { state: "empty"; source: ModelSource }
  /** The repo holds other weights, or files of unknown origin. */
  | { state: "foreign" }
  | { state: "same"; source: ModelSource; index: WeightsIndex }
);

export interface Organization {
  name: string | undefined;
  open: (repo: string) => Promise<ModelSource>;
}

/** The repo to publish to. Undefined without an organization, for the mode none, and for a local folder. */
export function publishedRepo(
  organization: string | undefined,
  { model_repo, recipe }: Omit<WantedWeights, "name">,
): string | undefined {
  if (
    !organization ||
    recipe.mode === "none" ||
    !sourceOf(model_repo).isOnHub
  ) {
    return undefined;
  }
  const suffix = `-${formatOf(recipe).hubSuffix}`;
  const [, name = ""] = model_repo.split("/");
  const stem = name
    .slice(0, MAX_REPO_NAME_LENGTH - suffix.length)
    .replace(/[.-]+$/, "");
  return `${organization}/${stem}${suffix}`;
}

/** Looks up the published repo. Only its index shows whether it is complete and holds the wanted weights. */
export async function findPublished(
  organization: Organization,
  wanted: WantedWeights,
): Promise<Published | undefined> {
  const repo = publishedRepo(organization.name, wanted);
  if (repo === undefined) {
    return undefined;
  }
  let source: ModelSource | undefined;
  try {
    source = await organization.open(repo);
    const { files } = source;
    if ([...files.keys()].every((name) => name === ".gitattributes")) {
      return source.folders?.length
        ? { repo, state: "foreign" }
        : { repo, state: "empty", source };
    }
    const text = await readText(source, INDEX_FILE);
    const index = parseJson(text ?? "", weightsIndexSchema);
    const { commit = "", subfolder } = index?.origin ?? {};
    return index?.name === wanted.name &&
      weightsName({ commit, subfolder }, index.recipe) === wanted.name &&
      index.files.every(({ name, size }) => files.get(name)?.size === size)
      ? { repo, state: "same", source, index }
      : { repo, state: "foreign" };
  } catch (error) {
    if (!(error instanceof InputError)) {
      throw error;
    }
    const isAbsent = error instanceof AccessError && source === undefined;
    return { repo, state: isAbsent ? "absent" : "foreign" };
  }
}

export function describeForeignRepo(repo: string): string {
  return `${repo} already exists on the Hub with different or unknown contents, so Paddock neither uses nor overwrites it.`;
}

/** Copies published weights to the store. A file whose checksum differs from the index is never committed. */
export async function copyPublished(
  { repo, source, index }: Extract<Published, { state: "same" }>,
  destination: Destination,
  supervision: Supervision,
): Promise<StoredFile[]> {
  const fullPlan = planWeights(await readWholeModel(source), { mode: "none" });
  const listed = new Set(index.files.map(({ name }) => name));
  const plan = {
    ...fullPlan,
    files: fullPlan.files.filter(({ name }) => listed.has(name)),
  };
  if (plan.files.length !== listed.size) {
    throw new InputError(
      `The model files in ${repo} do not match its ${INDEX_FILE}.`,
      {
        fix: "Delete that repo, or restore its files.",
      },
    );
  }
  const label = `Copying ${repo}`;
  return transferFiles(
    { ...destination, source, plan, label, expected: index.files },
    supervision,
  );
}
