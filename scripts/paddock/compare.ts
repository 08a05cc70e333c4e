import { existsSync } from "node:fs";
import { join } from "node:path";
import { WorkFolder } from "#adapters/local/work-folder.ts";
import { filesBeside, filesIn } from "#base/io/disk-files.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { bucketAdapters } from "#connect/adapters.ts";
import { openTerminalRun } from "#connect/run.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import { comparisonReport } from "#pipeline/report/evaluation-report.ts";
import { compareVersions } from "#pipeline/stages/compare-versions.ts";
import { loadSetup } from "#spec/settings/read-settings.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

const WORK_FOLDER = ".paddock";

export interface CompareOptions extends CommonOptions {
  remote?: string;
  workDir?: string;
}

async function openVersions(
  { config, remote, workDir }: CompareOptions,
  supervision: Supervision,
): Promise<[SubmissionRecord[], Parameters<typeof compareVersions>[2]]> {
  const { settings, hasClusters } = await loadSetup(config);
  const isLocal =
    remote === undefined && !hasClusters && existsSync(WORK_FOLDER);
  if (workDir !== undefined || isLocal) {
    const work = await WorkFolder.open(workDir ?? WORK_FOLDER);
    const openObjects = (): Promise<ObjectStore> =>
      Promise.resolve(work.objects);
    return [
      await work.readRecords(),
      {
        ...bucketAdapters(settings, filesIn()),
        openObjects,
        filesOf: ({ file }) =>
          filesBeside(join(workDir ?? WORK_FOLDER, "..", file)),
      },
    ];
  }
  const run = await openTerminalRun(remote ?? "origin", supervision);
  const tip = await run.state.read();
  return [
    [...tip.records],
    { ...run.connect(tip), filesOf: () => tip.openFile },
  ];
}

export async function compare(
  targets: [string, string],
  options: CompareOptions,
  supervision: Supervision,
): Promise<number> {
  const [records, adapters] = await openVersions(options, supervision);
  const result = await compareVersions(targets, records, adapters, supervision);
  printResult(options, {
    json: result,
    text: comparisonReport(result),
  });
  return EXIT.done;
}
