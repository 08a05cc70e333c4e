import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { problemLines } from "#base/documents/problem.ts";
import { valueOrThrow } from "#base/documents/read-document.ts";
import { readTextFile } from "#base/documents/read-text.ts";
import { InputError } from "#base/errors.ts";
import type { Progress } from "#base/progress.ts";
import {
  type ModelReference,
  sourceOf,
  sourcesIn,
} from "#model/weights/checkpoint/model-reference.ts";
import type { Settings } from "../settings/schema.ts";
import { readSubmission } from "./read-submission.ts";
import type { Fingerprinted, ModelSubmission } from "./submission.ts";

/** Resolves a model's relative folders against the submission file's folder, then the working directory. */
export function locateModel<Model extends ModelReference>(
  model: Model,
  file: string,
): Model {
  const located = { ...model };
  for (const { field, text } of sourcesIn(model)) {
    if (sourceOf(text).isLocal) {
      const besideFile = resolve(dirname(file), text);
      located[field] =
        existsSync(besideFile) || !existsSync(text)
          ? besideFile
          : resolve(text);
    }
  }
  return located;
}

/** Reads a submission file for a command to use. Prints its warnings, and throws if it has errors. */
export async function loadSubmission(
  file: string,
  settings: Settings,
  progress: Progress,
): Promise<Fingerprinted> {
  const reading = readSubmission(await readTextFile(file), settings);
  const loaded = valueOrThrow(file, reading);
  for (const line of problemLines(file, reading)) {
    progress.note(line);
  }
  return loaded;
}

/** The submission with its folders located. Throws if it is a blend. */
export function modelIn(
  file: string,
  { submission, fingerprint }: Fingerprinted,
): Fingerprinted<ModelSubmission> {
  if (submission.submission_type === "blend") {
    throw new InputError(
      `${file} is a blend, which has no model or server of its own.`,
      {
        fix: "Use the file of one of its members.",
      },
    );
  }
  return { submission: locateModel(submission, file), fingerprint };
}

export async function loadModelSubmission(
  file: string,
  settings: Settings,
  progress: Progress,
): Promise<Fingerprinted<ModelSubmission>> {
  return modelIn(file, await loadSubmission(file, settings, progress));
}
