import { sumBy } from "es-toolkit";
import { jsonText } from "#base/documents/parse-json.ts";
import { PlatformError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { describeRecipe } from "../recipe/recipe.ts";
import type { WeightStore } from "../store/store.ts";
import { StoredBlob } from "../store/stored-blob.ts";
import { filesStoreOf, findCompleteWeights } from "../store/stored-weights.ts";
import { INDEX_FILE } from "../store/weights-index.ts";
import { modelCard } from "./model-card.ts";
import {
  type Organization,
  type Published,
  type WantedWeights,
  describeForeignRepo,
  findPublished,
} from "./published.ts";

export interface HubCommit {
  repo: string;
  isPrivate: boolean;
  title: string;
  files: ReadonlyMap<string, Blob>;
  /** Returns the parent commit, once the repo exists. The commit fails if the branch has moved since. */
  parent: () => Promise<string>;
  onUploaded: (bytes: number) => void;
}

export interface PublishJob {
  wanted: WantedWeights;
  store: WeightStore;
  organization: Organization;
  isPrivate: boolean;
  commit: (commit: HubCommit) => Promise<void>;
}

/** Uploads stored weights to the Hub, unless they are already there. Never overwrites a repo. */
export async function publishWeights(
  { wanted, store, organization, isPrivate, commit }: PublishJob,
  { progress }: Supervision,
): Promise<void> {
  const findUnlessForeign = async (): Promise<Published | undefined> => {
    const published = await findPublished(organization, wanted);
    if (published?.state === "foreign") {
      throw new PlatformError(describeForeignRepo(published.repo), {
        fix: "Rename that repo so that Paddock can publish these weights.",
      });
    }
    return published;
  };
  const published = await findUnlessForeign();
  if (published === undefined || published.state === "same") {
    return;
  }
  const { repo } = published;
  const stored = await findCompleteWeights(store, wanted.name);
  if (stored === undefined) {
    throw new PlatformError(`${store.location} has incomplete weights.`, {
      fix: "Redeploy the version, which stores them again.",
    });
  }
  const location = filesStoreOf(store, stored);
  const index = { ...stored, folder: undefined };
  const files = new Map<string, Blob>([
    ...index.files.map(
      ({ name, size }) => [name, new StoredBlob(location, name, size)] as const,
    ),
    ["README.md", new Blob([modelCard(index)])],
    [INDEX_FILE, new Blob([jsonText(index)])],
  ]);
  const parent = async (): Promise<string> => {
    const current = await findUnlessForeign();
    if (current?.state !== "empty") {
      throw new PlatformError(`${repo} changed while it was being published.`, {
        fix: "Publish again.",
      });
    }
    return current.source.commit([]);
  };
  const total = {
    amount: sumBy(index.files, ({ size }) => size),
    unit: "bytes",
  } as const;
  const title = `Quantize ${index.origin.model_repo} to ${describeRecipe(index.recipe)}`;
  try {
    await progress.during({ label: `Publishing ${repo}`, total }, (task) =>
      commit({
        repo,
        isPrivate,
        title,
        files,
        parent,
        onUploaded: (bytes) => task.advance(bytes),
      }),
    );
  } catch (error) {
    // Not an error if another run published the same weights first, or only the commit's reply was lost.
    if ((await findUnlessForeign().catch(() => undefined))?.state !== "same") {
      throw error;
    }
  }
}
