import { filesBeside } from "../../actions/lib/base/io/disk-files.ts";
import type { Supervision } from "../../actions/lib/base/progress.ts";
import { openSource } from "../../actions/lib/connect/adapters.ts";
import { readCalibration } from "../../actions/lib/model/weights/recipe/calibration.ts";
import { preflight } from "../../actions/lib/pipeline/stages/preflight.ts";
import { renderManifest } from "../../actions/lib/serving/manifest/render.ts";
import { readSettings } from "../../actions/lib/spec/settings/read-settings.ts";
import { loadModelSubmission } from "../../actions/lib/spec/submission/load-submission.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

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
