import { existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { InputError } from "#base/errors.ts";
import { listOf } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { type ListNames, modelsOf } from "./checkpoints.ts";
import { type Drafting, type Wanted, drafterOf } from "./draft.ts";
import { slugOf, variantsOf } from "./sweep.ts";

export interface NewRequest extends Omit<Drafting, "isSweep"> {
  /** Models, or patterns that match them. */
  given: readonly string[];
  list: ListNames;
  sets: readonly string[];
}

/** Checks a submission for each model and each combination of the settings, and then writes them all. Returns their paths. */
export async function newSubmissions(
  { given, list, sets, ...drafting }: NewRequest,
  supervision: Supervision,
): Promise<string[]> {
  const { progress } = supervision;
  const { models, isSweep } = await modelsOf(given, list, progress);
  const combinations = variantsOf(sets, models.length);
  const variants = models.flatMap(({ model, isLocal, name }) =>
    combinations.map(({ suffix, settings }): Wanted => {
      // Runners cannot read a folder, and the files under examples/ are never deployed.
      const folder = join(
        isLocal ? "submissions/examples" : "submissions",
        dirname(name),
      );
      return {
        file: join(
          folder,
          `${slugOf(basename(name) + suffix) || "model"}.yaml`,
        ),
        model_repo: isLocal
          ? `./${relative(folder, model)}`.replace(/^\.\/(?=\.\.)/, "")
          : model,
        settings,
      };
    }),
  );
  const files = variants.map(({ file }) => file);
  const taken = files.find(
    (file, index) => existsSync(file) || files.indexOf(file) < index,
  );
  if (taken !== undefined) {
    throw new InputError(
      existsSync(taken)
        ? `${taken} exists already, so nothing was written.`
        : `Two files would both be named ${taken}.`,
      { fix: "Rename or delete that file, or choose other values." },
    );
  }
  const draft = drafterOf({ ...drafting, isSweep }, supervision);
  const drafts = new Map<string, { file: string; text: string }>();
  await progress.during(
    { label: `Checking ${listOf([...given])}` },
    async () => {
      for (const variant of variants) {
        const { text, fingerprint } = await draft(variant);
        const twin = drafts.get(fingerprint);
        if (twin !== undefined) {
          throw new InputError(
            `${twin.file} and ${variant.file} would be the same version, and only one of them could be merged.`,
            { fix: "Vary the model, its quantization, sampling or formatter." },
          );
        }
        drafts.set(fingerprint, { file: variant.file, text });
      }
    },
  );
  for (const { file, text } of drafts.values()) {
    await mkdir(dirname(file), { recursive: true });
    await writeFile(file, text, { flag: "wx" });
  }
  return files;
}
