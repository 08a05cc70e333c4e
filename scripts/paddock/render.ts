import { filesBeside } from "../../actions/lib/adapters/disk-files.ts";
import { renderManifest } from "../../actions/lib/manifest/render.ts";
import { preflight } from "../../actions/lib/plan/preflight.ts";
import type { Supervision } from "../../actions/lib/progress.ts";
import { openSource } from "../../actions/lib/settings/connect.ts";
import { readSettings } from "../../actions/lib/settings/read-settings.ts";
import { loadModelSubmission } from "../../actions/lib/submission/load-submission.ts";
import { readCalibration } from "../../actions/lib/weights/calibration.ts";
import { EXIT, printResult, type CommonOptions } from "./frame.ts";

export async function render(
  file: string,
  options: CommonOptions,
  { progress, signal }: Supervision,
): Promise<number> {
  const settings = await readSettings(options.config);
  const { submission } = await loadModelSubmission(file, settings, progress);
  const checked = await preflight(
    submission,
    await openSource(submission, settings, signal),
    settings,
    await readCalibration(
      filesBeside(file),
      submission.quantization.calibration?.file,
    ),
  );
  for (const warning of checked.warnings) {
    progress.warn(warning);
  }
  const manifest = renderManifest(checked.service);
  printResult(options, { json: { ...checked, manifest }, text: manifest });
  return EXIT.done;
}
