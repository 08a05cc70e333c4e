import { document } from "#base/documents/markdown.ts";
import { InputError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { openTerminalRun } from "#connect/run.ts";
import { describeDamage } from "#pipeline/record/damaged.ts";
import { recordJson } from "#pipeline/record/record-file.ts";
import { reportContextOf } from "#pipeline/report/headline.ts";
import { statusReport } from "#pipeline/report/plan-report.ts";
import { recordReport } from "#pipeline/report/record-report.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";

export interface StatusOptions extends RemoteOptions {
  all?: boolean;
}

export async function status(
  target: string | undefined,
  options: StatusOptions,
  supervision: Supervision,
): Promise<number> {
  const tip = await (
    await openTerminalRun(options.remote, supervision)
  ).state.read();
  for (const file of tip.damaged ?? []) {
    supervision.progress.warn(describeDamage(file));
  }
  const matching = tip.records.filter(
    ({ id, file }) => target === undefined || id === target || file === target,
  );
  if (target !== undefined && matching.length === 0) {
    throw new InputError(`No record has the id or the file ${target}.`, {
      fix: "Run paddock status --all to list every version.",
    });
  }
  const active = matching.filter((record) => record.status !== "torndown");
  const shown =
    options.all || (target !== undefined && active.length === 0)
      ? matching
      : active;
  const context = reportContextOf(tip);
  const text =
    target === undefined
      ? statusReport(tip, shown)
      : document(shown.map((record) => recordReport(record, context)));
  printResult(options, { json: shown.map(recordJson), text });
  return EXIT.done;
}
