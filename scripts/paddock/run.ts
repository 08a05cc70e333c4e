import { join, relative } from "node:path";
import type { EngineChoice } from "#adapters/local/local-serving.ts";
import { type LocalSubmission, released } from "#apps/local/local-run.ts";
import { InputError } from "#base/errors.ts";
import { filesBeside } from "#base/io/disk-files.ts";
import type { Progress, Supervision } from "#base/progress.ts";
import { openLocalRun } from "#connect/local.ts";
import { faultAmong } from "#pipeline/record/queries.ts";
import { recordJson } from "#pipeline/record/record-file.ts";
import { type SubmissionRecord, isDeployed } from "#pipeline/record/record.ts";
import { runTable } from "#pipeline/report/announcement.ts";
import { runReport } from "#pipeline/report/record-report.ts";
import { readSettings } from "#spec/settings/read-settings.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { loadSubmission, modelIn } from "#spec/submission/load-submission.ts";
import { type ManagedFile, nameOf } from "#spec/submission/managed-file.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

export interface RunOptions extends CommonOptions {
  workDir: string;
  engine: EngineChoice;
  resubmit?: boolean;
  serve?: boolean;
  port?: number;
}

interface Inputs {
  /** By the path as it was given. */
  models: Map<string, LocalSubmission>;
  blends: ManagedFile[];
}

/** Reads every file first, so that a mistake in the last one costs no time. */
async function loadInputs(
  paths: readonly string[],
  { workDir, resubmit = false, serve }: RunOptions,
  settings: Settings,
  progress: Progress,
): Promise<Inputs> {
  const inputs: Inputs = { models: new Map(), blends: [] };
  const byFingerprint = new Map<string, string>();
  const byName = new Map<string, string>();
  for (const path of new Set(paths)) {
    const loaded = await loadSubmission(path, settings, progress);
    const { submission, fingerprint } = loaded;
    const twin = byFingerprint.get(fingerprint);
    if (twin !== undefined) {
      throw new InputError(`${path} means the same version as ${twin}.`, {
        fix: "Leave one of them out, or change its model, formatter or generation_params.",
      });
    }
    byFingerprint.set(fingerprint, path);
    const file = relative(join(workDir, ".."), path);
    const namesake = byName.get(nameOf(file));
    if (serve && namesake !== undefined) {
      throw new InputError(
        `${path} and ${namesake} would both be served as ${nameOf(file)}.`,
        { fix: "Rename one of them." },
      );
    }
    byName.set(nameOf(file), path);
    if (serve && submission.submission_type === "blend") {
      const blend = { submission, fingerprint };
      const empty = { text: "", value: undefined, errors: [], warnings: [] };
      inputs.blends.push({ ...empty, path: file, blend });
    } else {
      inputs.models.set(path, { ...modelIn(path, loaded), file, resubmit });
    }
  }
  if (inputs.models.size === 0) {
    throw new InputError("A blend has no model or server of its own.", {
      fix: "Name the files of its members too.",
    });
  }
  return inputs;
}

export async function run(
  paths: string[],
  options: RunOptions,
  supervision: Supervision,
): Promise<number> {
  const { progress } = supervision;
  const settings = await readSettings(options.config);
  const { models, blends } = await loadInputs(
    paths,
    options,
    settings,
    progress,
  );
  const serve = options.serve
    ? await (await import("./run-serve.ts")).prepareToServe(options)
    : undefined;
  const local = await openLocalRun(settings, options);
  const records: SubmissionRecord[] = [];
  try {
    for (const [path, input] of models) {
      const ended = await local.deploy(input, filesBeside(path), supervision);
      if (!serve) {
        await local.stop(ended);
      }
      const record = local.records.get(ended.id) ?? released(ended);
      records.push(record);
      const report = await local.work.saveReport(record.id, runReport(record));
      progress.note(`The report is in ${report}\n`);
      printResult(options, {
        json: recordJson(record),
        text: runReport(record, "terminal"),
      });
    }
    if (records.length > 1 && !options.json) {
      printResult(options, { json: undefined, text: runTable(records) });
    }
    if (records.some(isDeployed)) {
      await serve?.(local, blends, supervision);
    }
  } finally {
    // A failure to save the records must not hide the first error.
    await local.stop().catch(() => undefined);
  }
  return EXIT[faultAmong(records) ?? "done"];
}
