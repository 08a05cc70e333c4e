import { sumBy } from "es-toolkit";
import { jsonText } from "#base/documents/parse-json.ts";
import { PlatformError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { describeRecipe } from "../recipe/recipe.ts";
import type { WeightStore } from "../store/store.ts";
import { StoredBlob } from "../store/stored-blob.ts";
import { filesPlace, heldWeights } from "../store/stored-weights.ts";
import { INDEX_FILE } from "../store/weights-index.ts";
import { modelCard } from "./model-card.ts";
import {
  type Organization,
  type Published,
  type Wanted,
  describeForeign,
  findPublished,
} from "./published.ts";

export interface HubCommit {
  repo: string;
  isPrivate: boolean;
  title: string;
  files: ReadonlyMap<string, Blob>;
  /** Asked once the repo exists. The commit fails unless that is still its tip. */
  parent: () => Promise<string>;
  onUploaded: (bytes: number) => void;
}

export interface PublishJob {
  wanted: Wanted;
  store: WeightStore;
  organization: Organization;
  isPrivate: boolean;
  commit: (commit: HubCommit) => Promise<void>;
}

/** Puts stored weights on the Hub, unless they are there. It overwrites nothing. */
export async function publishWeights(
  { wanted, store, organization, isPrivate, commit }: PublishJob,
  { progress }: Supervision,
): Promise<void> {
  const look = async (): Promise<Published | undefined> => {
    const published = await findPublished(organization, wanted);
    if (published?.state === "foreign") {
      throw new PlatformError(describeForeign(published.repo), {
        fix: "Rename that repo to have these weights published.",
      });
    }
    return published;
  };
  const published = await look();
  if (published === undefined || published.state === "same") {
    return;
  }
  const { repo } = published;
  const stored = await heldWeights(store, wanted.name);
  if (stored === undefined) {
    throw new PlatformError(`${store.location} does not hold whole weights.`, {
      fix: "Redeploy the version, which stores them again.",
    });
  }
  const place = filesPlace(store, stored);
  const index = { ...stored, folder: undefined };
  const files = new Map<string, Blob>([
    ...index.files.map(
      ({ name, size }) => [name, new StoredBlob(place, name, size)] as const,
    ),
    ["README.md", new Blob([modelCard(index)])],
    [INDEX_FILE, new Blob([jsonText(index)])],
  ]);
  const parent = async (): Promise<string> => {
    const now = await look();
    if (now?.state !== "empty") {
      throw new PlatformError(`${repo} changed while it was being published.`, {
        fix: "Publish again.",
      });
    }
    return now.source.commit([]);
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
    // Another run may have been first, or the commit's reply may have been lost.
    if ((await look().catch(() => undefined))?.state !== "same") {
      throw error;
    }
  }
}
