import { document } from "#base/documents/markdown.ts";
import type { Supervision } from "#base/progress.ts";
import { openTerminalRun } from "#connect/run.ts";
import { describeDamage } from "#pipeline/record/damaged.ts";
import { requireNamed } from "#pipeline/record/named.ts";
import { recordJson } from "#pipeline/record/record-file.ts";
import { reportContextOf } from "#pipeline/report/headline.ts";
import { recordReport } from "#pipeline/report/record-report.ts";
import { standingsOf, statusReport } from "#pipeline/report/status-report.ts";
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
  const matching =
    target === undefined ? tip.records : requireNamed(tip.records, target);
  const active = matching.filter((record) => record.wish !== "gone");
  const shown =
    options.all || (target !== undefined && active.length === 0)
      ? matching
      : active;
  const context = reportContextOf(tip);
  const now = Date.now();
  const text =
    target === undefined
      ? statusReport(tip, shown, now)
      : document(shown.map((record) => recordReport(record, context)));
  const standingOf = standingsOf(tip, now);
  const json = shown.map((record) => ({
    ...recordJson(record),
    ...standingOf(record),
  }));
  printResult(options, { json, text });
  return EXIT.done;
}
