import { existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { basename, dirname, join, relative, resolve } from "node:path";
import { memoize } from "es-toolkit";
import { Document, isScalar } from "yaml";
import { valueOrThrow } from "#base/documents/read-document.ts";
import { InputError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import {
  type ModelReference,
  parseModelReference,
  referenceOf,
  sourceOf,
} from "#model/weights/checkpoint/model-reference.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";
import type { CheckAdapters } from "#pipeline/stages/adapters.ts";
import { performCheck } from "#pipeline/stages/check-step.ts";
import type { Setup } from "#spec/settings/read-settings.ts";
import { locateModel } from "#spec/submission/load-submission.ts";
import { readManagedFile } from "#spec/submission/managed-file.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";
import { defaultsFor } from "./model-defaults.ts";
import { type Variant, slugOf, variantsOf } from "./sweep.ts";

/** The key that a section's value stands for, if it is written as one word. */
const SHORTHANDS = new Map([
  ["formatter", "preset"],
  ["quantization", "mode"],
]);

export interface NewRequest {
  model: string;
  sets: readonly string[];
  setup: Setup;
  adapters: CheckAdapters;
}

function yamlOf(settings: readonly [string[], string | string[]][]): string {
  // Every value is written as typed, since the reader takes each as text.
  const document = new Document({}, { schema: "failsafe" });
  for (const [path, value] of settings) {
    const [section = ""] = path;
    const word = document.get(section, true);
    if (path.length > 1 && isScalar(word)) {
      document.set(
        section,
        document.createNode({ [SHORTHANDS.get(section) ?? ""]: word.value }),
      );
    }
    document.setIn(path, document.createNode(value, { flow: true }));
  }
  return document.toString({
    blockQuote: false,
    flowCollectionPadding: false,
    lineWidth: 0,
  });
}

/** A sweep reads the same headers for each of its files. */
function withCachedReads(source: ModelSource): ModelSource {
  const read = memoize(
    (args: Parameters<ModelSource["read"]>) => source.read(...args),
    {
      getCacheKey: ([{ name }, start, length]) => `${start} ${length} ${name}`,
    },
  );
  return { ...source, read: (...args) => read(args) };
}

/** The last part of a model's path, and the run's too if that is only a checkpoint's number. */
function nameOf(model: string): string {
  const { model_repo = "", subfolder = "" } = parseModelReference(model) ?? {};
  const parts = /^checkpoint-\d+$/.test(basename(model_repo))
    ? [basename(dirname(model_repo))]
    : [];
  return [...parts, basename(model_repo), subfolder].join("-");
}

/** Checks a submission for each combination of the settings, and then writes them all. Returns their paths. */
export async function newSubmissions(
  { model, sets, setup, adapters }: NewRequest,
  { progress, signal }: Supervision,
): Promise<string[]> {
  const isLocal = existsSync(model) || sourceOf(model).isLocal;
  // Runners cannot read a folder, and the files under examples/ are never deployed.
  const folder = isLocal ? "submissions/examples" : "submissions";
  const model_repo = isLocal
    ? `./${relative(folder, model)}`.replace(/^\.\/(?=\.\.)/, "")
    : model;
  const name = nameOf(isLocal ? resolve(model) : model);
  const open = memoize(
    async (located: ModelReference) =>
      withCachedReads(await adapters.openSource(located, signal)),
    {
      getCacheKey: (located) => JSON.stringify(referenceOf(located)),
    },
  );
  const defaultsOf = memoize(defaultsFor);
  const fileOfFingerprint = new Map<string, string>();

  const draft = async (
    file: string,
    { settings }: Variant,
  ): Promise<string> => {
    const parse = (text: string): Fingerprinted<ModelSubmission> =>
      valueOrThrow(
        file,
        readManagedFile(setup.hasClusters ? file : "", text, setup.settings),
      );
    const read = (text: string): ModelSubmission =>
      locateModel(parse(text).submission, file);
    const first: Variant["settings"] = [[["model_repo"], model_repo]];
    const defaults = await defaultsOf(
      await open(read(yamlOf([...first, ...settings]))),
    );
    const text = yamlOf([...first, ...defaults, ...settings]);
    const { fingerprint } = parse(text);
    const twin = fileOfFingerprint.get(fingerprint);
    if (twin !== undefined) {
      throw new InputError(
        `${twin} and ${file} would be the same version, and only one of them could be merged.`,
        { fix: "Vary the model, its quantization, sampling or formatter." },
      );
    }
    fileOfFingerprint.set(fingerprint, file);
    const submission = read(text);
    const { preflight, formatterWarnings } = await performCheck(
      {
        model: submission,
        submission,
        calibration_sha256: undefined,
        evaluates: true,
      },
      {
        ...adapters,
        openSource: (wanted) => open(wanted),
        findStored: () => Promise.resolve(undefined),
      },
      signal,
    );
    [...preflight.warnings, ...formatterWarnings].forEach(warnOnce);
    return text;
  };
  const warnOnce = memoize((warning: string) => progress.warn(warning));

  const variants = variantsOf(sets).map((variant) => ({
    ...variant,
    file: join(
      folder,
      `${slugOf(slugOf(name) + variant.suffix) || "model"}.yaml`,
    ),
  }));
  const files = variants.map(({ file }) => file);
  const taken = files.find(
    (file, index) => existsSync(file) || files.indexOf(file) < index,
  );
  if (taken !== undefined) {
    throw new InputError(
      existsSync(taken)
        ? `${taken} exists already, so nothing was written.`
        : `Two combinations would both be named ${taken}.`,
      { fix: "Rename or delete that file, or choose other values." },
    );
  }
  const texts = new Map<string, string>();
  await progress.during({ label: `Checking ${model}` }, async () => {
    for (const variant of variants) {
      texts.set(variant.file, await draft(variant.file, variant));
    }
  });
  for (const [file, text] of texts) {
    await mkdir(dirname(file), { recursive: true });
    await writeFile(file, text, { flag: "wx" });
  }
  return files;
}
