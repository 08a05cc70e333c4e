import { doctorReport } from "../../actions/lib/apps/doctor/doctor-report.ts";
import { examine } from "../../actions/lib/apps/doctor/examine.ts";
import type { Supervision } from "../../actions/lib/base/progress.ts";
import { partsOf } from "../../actions/lib/connect/doctor.ts";
import { loadSetup } from "../../actions/lib/spec/settings/read-settings.ts";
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
