// Writes the text of a submission, and checks it.

import { memoize } from "es-toolkit";
import { Document, isScalar } from "yaml";
import { digestOf } from "#base/digest.ts";
import { valueOrThrow } from "#base/documents/read-document.ts";
import type { Supervision } from "#base/progress.ts";
import { remember } from "#base/remember.ts";
import { UnshareableError } from "#model/weights/adapter/shared-adapter.ts";
import {
  type ModelReference,
  referenceOf,
} from "#model/weights/checkpoint/model-reference.ts";
import {
  type ModelSource,
  withCachedReads,
} from "#model/weights/checkpoint/source.ts";
import type { CheckAdapters } from "#pipeline/stages/adapters.ts";
import { performCheck } from "#pipeline/stages/check-step.ts";
import { promptSourceOf } from "#pipeline/stages/share-base.ts";
import type { Setup } from "#spec/settings/read-settings.ts";
import { locateModel } from "#spec/submission/load-submission.ts";
import { readManagedFile } from "#spec/submission/managed-file.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";
import { defaultsFor } from "./model-defaults.ts";
import type { Variant } from "./sweep.ts";

/** The key that a section's value stands for, if it is written as one word. */
const SHORTHANDS = new Map([
  ["formatter", "preset"],
  ["quantization", "mode"],
]);

export interface Wanted extends Pick<Variant, "settings"> {
  file: string;
  model_repo: string;
}

export interface Drafting {
  setup: Setup;
  adapters: CheckAdapters;
  /** A sweep's versions go idle once they are measured, and its adapters share their base if they can. */
  isSweep: boolean;
}

type Setting = [path: string[], value: string | string[]];

function yamlOf(settings: readonly Setting[]): string {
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

/** Gives a function that drafts one file after another. Files that follow each other read what they have in common once. */
export function drafterOf(
  { setup, adapters, isSweep }: Drafting,
  { progress, signal }: Supervision,
): (wanted: Wanted) => Promise<{ text: string; fingerprint: string }> {
  const opened = new Map<string, Promise<ModelSource>>();
  const open = (model: ModelReference): Promise<ModelSource> =>
    remember(opened, digestOf(referenceOf(model)), async () => {
      opened.clear();
      return withCachedReads(await adapters.openSource(model, signal));
    });
  const defaults = new WeakMap<ModelSource, ReturnType<typeof defaultsFor>>();
  const warnOnce = memoize((warning: string) => progress.warn(warning));

  const draft = async (
    { file, model_repo, settings }: Wanted,
    mayShare: boolean,
  ): Promise<{ text: string; fingerprint: string }> => {
    const parse = (text: string): Fingerprinted<ModelSubmission> => {
      const { submission, fingerprint } = valueOrThrow(
        file,
        readManagedFile(setup.hasClusters ? file : "", text, setup.settings),
      );
      return { submission: locateModel(submission, file), fingerprint };
    };
    const first: Variant["settings"] = [[["model_repo"], model_repo]];
    const given = parse(yamlOf([...first, ...settings])).submission;
    const source = await open(given);
    const adapter = mayShare && source.base ? "shared" : undefined;
    const prompted = promptSourceOf({ ...given, adapter }, source);
    const text = yamlOf([
      ...first,
      ...(adapter ? [[["adapter"], adapter] satisfies Setting] : []),
      ...(await remember(defaults, prompted, () => defaultsFor(prompted))),
      ...(isSweep ? [[["idle_minutes"], "0"] satisfies Setting] : []),
      ...settings,
    ]);
    const { submission, fingerprint } = parse(text);
    const { preflight, formatterWarnings } = await performCheck(
      {
        model: submission,
        submission,
        evaluates: true,
      },
      {
        ...adapters,
        openSource: open,
        findStored: () => Promise.resolve(undefined),
      },
      signal,
    );
    [...preflight.warnings, ...formatterWarnings].forEach(warnOnce);
    return { text, fingerprint };
  };

  return (wanted) => {
    const mayShare =
      isSweep && wanted.settings.every(([[key]]) => key !== "adapter");
    return draft(wanted, mayShare).catch((error: unknown) => {
      if (!mayShare || !(error instanceof UnshareableError)) {
        throw error;
      }
      warnOnce(`An adapter is merged, because ${error.reason}.`);
      return draft(wanted, false);
    });
  };
}
