import { doctorReport } from "#apps/doctor/doctor-report.ts";
import { examine } from "#apps/doctor/examine.ts";
import type { Supervision } from "#base/progress.ts";
import { partsOf } from "#connect/doctor.ts";
import { loadSetup } from "#spec/settings/read-settings.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";

export async function doctor(
  options: RemoteOptions,
  { signal }: Supervision,
): Promise<number> {
  const parts = partsOf(await loadSetup(options.config), options.remote);
  const findings = await examine(parts, signal);
  printResult(options, { json: findings, text: doctorReport(findings) });
  return findings.some(({ status }) => status === "failed")
    ? EXIT.platform
    : EXIT.done;
}
