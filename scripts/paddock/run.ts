import { join, relative } from "node:path";
import type { EngineChoice } from "#adapters/local/local-serving.ts";
import { WorkFolder } from "#adapters/local/work-folder.ts";
import { runOnce } from "#apps/sync/run-once.ts";
import { filesBeside } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { localAdapters } from "#connect/adapters.ts";
import { faultAmong } from "#pipeline/record/queries.ts";
import { recordJson } from "#pipeline/record/record-file.ts";
import { runReport } from "#pipeline/report/record-report.ts";
import { readSettings } from "#spec/settings/read-settings.ts";
import { loadModelSubmission } from "#spec/submission/load-submission.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

export interface RunOptions extends CommonOptions {
  workDir: string;
  engine: EngineChoice;
  resubmit?: boolean;
}

export async function run(
  file: string,
  options: RunOptions,
  supervision: Supervision,
): Promise<number> {
  const { progress } = supervision;
  const settings = await readSettings(options.config);
  const loaded = await loadModelSubmission(file, settings, progress);
  const input = {
    ...loaded,
    file: relative(join(options.workDir, ".."), file),
    resubmit: options.resubmit ?? false,
  };
  const state = await WorkFolder.open(options.workDir);
  const adapters = await localAdapters(
    settings,
    state,
    options.engine,
    filesBeside(file),
  );

  const record = await runOnce({ input, state, adapters }, supervision);
  const report = runReport(record);
  progress.note(
    `The report is in ${await state.saveReport(record.id, report)}\n`,
  );
  printResult(options, {
    json: recordJson(record),
    text: runReport(record, "terminal"),
  });
  return EXIT[faultAmong([record]) ?? "done"];
}
