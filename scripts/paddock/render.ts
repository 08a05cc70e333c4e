import { filesBeside } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { openSource } from "#connect/adapters.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import { preflight } from "#pipeline/stages/preflight.ts";
import { renderManifest } from "#serving/manifest/render.ts";
import { readSettings } from "#spec/settings/read-settings.ts";
import { loadModelSubmission } from "#spec/submission/load-submission.ts";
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
