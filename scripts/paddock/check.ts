import type { Supervision } from "#base/progress.ts";
import { checkFile } from "#connect/check-file.ts";
import { checkReport } from "#pipeline/report/check-report.ts";
import { loadSetup } from "#spec/settings/read-settings.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";

export async function check(
  file: string,
  options: RemoteOptions,
  supervision: Supervision,
): Promise<number> {
  const setup = await loadSetup(options.config);
  const result = await checkFile(
    file,
    { setup, remote: options.remote },
    supervision,
  );
  const [checked] = result.files;
  printResult(options, {
    json: checked,
    text: checkReport(result, { ...setup, hasClusters: true }),
  });
  if (checked?.action === "unchecked") {
    return EXIT.platform;
  }
  return checked?.action === "refuse" ? EXIT.input : EXIT.done;
}
