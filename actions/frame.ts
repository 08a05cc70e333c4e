// Code that all actions share: opening the run, annotations, the job summary and the exit status.

import { readFileSync } from "node:fs";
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

/** The event that started the workflow. */
export function triggeringEvent(): { name: string; payload: unknown } {
  const { GITHUB_EVENT_NAME: name = "", GITHUB_EVENT_PATH: path } = process.env;
  return { name, payload: path && JSON.parse(readFileSync(path, "utf8")) };
}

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

/**
 * Sets an output to a value's JSON. The runner drops a job's output that contains a secret's value, such as the
 * access key "paddock" in the label "paddock-upload". Such JSON is written with \u escapes, which fromJSON undoes.
 */
export function setJsonOutput(name: string, value: object): void {
  const json = JSON.stringify(value);
  // The runner treats each line of a secret as a secret too.
  const hasSecret = Object.entries(process.env)
    .filter(([key]) => /TOKEN|KEY|KUBECONFIG_TEXT/.test(key))
    .flatMap(([, secret = ""]) => secret.split("\n"))
    .some((line) => line.trim() !== "" && json.includes(line.trim()));
  const escape = (text: string): string =>
    `"${String(JSON.parse(text)).replaceAll(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)}"`;
  core.setOutput(
    name,
    hasSecret ? json.replaceAll(/"(?:[^"\\]|\\.)*"/g, escape) : json,
  );
}

/** Reads an input as a list separated by spaces, commas or line breaks. */
export function listInput(name: string): string[] {
  // A file's path may hold spaces and commas.
  const items =
    /submissions\/(?:(?![\s,]submissions\/).)*?\.ya?ml(?![^\s,"'])|[^\s,"']+/gi;
  return [...(core.getInput(name).match(items) ?? [])];
}

/** Writes the job summary for these versions. Returns a failing exit status if any of them failed. */
export async function conclude(
  { state }: SyncRun,
  ids: readonly string[],
): Promise<number> {
  const tip = await state.known();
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
