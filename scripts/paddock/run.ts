import { join, relative } from "node:path";
import { filesBeside } from "../../actions/lib/adapters/disk-files.ts";
import type { EngineChoice } from "../../actions/lib/adapters/local-serving.ts";
import { WorkFolder } from "../../actions/lib/adapters/work-folder.ts";
import { runOnce } from "../../actions/lib/plan/run-once.ts";
import type { Supervision } from "../../actions/lib/progress.ts";
import { runReport } from "../../actions/lib/report/record-report.ts";
import { localAdapters } from "../../actions/lib/settings/connect.ts";
import { readSettings } from "../../actions/lib/settings/read-settings.ts";
import { loadModelSubmission } from "../../actions/lib/submission/load-submission.ts";
import { EXIT, printResult, type CommonOptions } from "./frame.ts";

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
  const wish = {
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

  const record = await runOnce({ wish, state, adapters }, supervision);
  const report = runReport(record);
  progress.note(
    `The report is in ${await state.saveReport(record.id, report)}\n`,
  );
  printResult(options, { json: record, text: runReport(record, "terminal") });
  return record.status === "failed" ? EXIT[record.failure.fault] : EXIT.done;
}
