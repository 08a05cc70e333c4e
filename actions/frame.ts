// Code that all actions share: opening the run, annotations, the job summary and the exit status.

import * as core from "@actions/core";
import type { SyncRun } from "#apps/sync/run.ts";
import { printable } from "#base/documents/printable.ts";
import type { Problems } from "#base/documents/problem.ts";
import { InvalidFileError } from "#base/documents/read-document.ts";
import type { PaddockError } from "#base/errors.ts";
import { openWorkflowRun } from "#connect/run.ts";
import { EXIT, supervise } from "#connect/supervise.ts";
import { faultAmong } from "#pipeline/record/queries.ts";
import { summaryOf } from "#pipeline/report/announcement.ts";

export function annotate(file: string, { errors, warnings }: Problems): void {
  for (const [problems, show] of [
    [errors, core.error],
    [warnings, core.warning],
  ] as const) {
    for (const { line, column, message } of problems) {
      show(printable(message), {
        file: printable(file),
        startLine: line,
        startColumn: column,
      });
    }
  }
}

/** Shows a report in the job's summary and in its log. */
export async function summarize(report: string): Promise<void> {
  core.info(printable(report));
  await core.summary.addRaw(report).write();
}

/** Reads an input as a list separated by spaces, commas or line breaks. */
export function listInput(name: string): string[] {
  return core
    .getInput(name)
    .split(/[\s,]+/)
    .filter(Boolean);
}

/** Writes the job summary for these versions. Returns a failing exit status if any of them failed. */
export async function conclude(
  { state }: SyncRun,
  ids: readonly string[],
): Promise<number> {
  const tip = await state.read();
  await summarize(summaryOf(tip, ids));
  return EXIT[
    faultAmong(tip.records.filter(({ id }) => ids.includes(id))) ?? "done"
  ];
}

function showError(error: PaddockError): void {
  if (error instanceof InvalidFileError) {
    annotate(error.file, error.problems);
  }
  core.error(printable(`${error.message} ${error.fix}`));
  core.info(printable(error.log ?? ""));
}

export function action(
  main: (run: SyncRun) => Promise<number>,
  { canWait = false } = {},
): Promise<void> {
  return supervise(async (supervision) => {
    const token = core.getInput("token", { required: true });
    return main(await openWorkflowRun({ token, canWait }, supervision));
  }, showError);
}
