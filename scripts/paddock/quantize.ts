import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { filesIn } from "../../actions/lib/adapters/disk-files.ts";
import { InputError } from "../../actions/lib/errors.ts";
import { formatBytes, formatParameters } from "../../actions/lib/format.ts";
import { organizationOf } from "../../actions/lib/plan/adapters.ts";
import type { Supervision } from "../../actions/lib/progress.ts";
import { printable } from "../../actions/lib/report/printable.ts";
import {
  openSource,
  openStore,
  workshopOf,
} from "../../actions/lib/settings/connect.ts";
import { readSettings } from "../../actions/lib/settings/read-settings.ts";
import {
  normalizeSubfolder,
  parseModelReference,
  type ModelReference,
} from "../../actions/lib/submission/model-reference.ts";
import { readCalibration } from "../../actions/lib/weights/calibration.ts";
import { settleEngine } from "../../actions/lib/weights/engines.ts";
import { limitsOf } from "../../actions/lib/weights/limits.ts";
import { quantize as makeWeights } from "../../actions/lib/weights/quantize.ts";
import {
  describeRecipe,
  type GroupSize,
  type Mode,
} from "../../actions/lib/weights/recipe.ts";
import { engineWishesOf, type EngineOptions } from "./arguments.ts";
import { EXIT, printResult, type CommonOptions } from "./frame.ts";

export interface QuantizeOptions extends CommonOptions, EngineOptions {
  mode: Mode;
  out: string;
  groupSize?: GroupSize;
  gpus: number;
  revision?: string;
  subfolder?: string;
}

/** On a command line, whatever exists on disk is a folder, with or without ./ before it. */
function modelOf(source: string, options: QuantizeOptions): ModelReference {
  const reference = parseModelReference(
    existsSync(source) ? resolve(source) : source,
  );
  if (reference === undefined) {
    throw new InputError(`${source} is neither a folder nor a Hub repo.`, {
      fix: "Name a folder that exists, Org/Model, or a Hub URL.",
    });
  }
  return {
    model_repo: reference.model_repo,
    revision: options.revision ?? reference.revision,
    subfolder: normalizeSubfolder(options.subfolder) ?? reference.subfolder,
  };
}

export async function quantize(
  sourceText: string,
  options: QuantizeOptions,
  supervision: Supervision,
): Promise<number> {
  const model = modelOf(sourceText, options);
  const settings = await readSettings(options.config);
  const { signal } = supervision;
  const calibration = await readCalibration(filesIn("."), options.calibration);
  const engine = settleEngine(engineWishesOf(options), calibration?.sha256);
  const result = await makeWeights(
    {
      model,
      source: await openSource(model, settings, signal),
      store: await openStore(options.out, settings, signal),
      request: { mode: options.mode, group_size: options.groupSize, engine },
      calibration,
      organization: organizationOf(
        { settings, openSource: (repo) => openSource(repo, settings, signal) },
        signal,
      ),
      workshop: workshopOf(settings),
      gpus: options.gpus,
      limits: limitsOf(settings.transfer),
    },
    supervision,
  );
  const what = `${result.architecture}, ${formatParameters(result.parameters)} parameters, ${describeRecipe(result.recipe)}`;
  const sizes = `${formatBytes(result.source_bytes)} → ${formatBytes(result.output_bytes)}`;
  const where = `${result.reused ? "Already in" : "Written to"} ${result.location}`;
  printResult(options, {
    json: result,
    text: printable(`${what}: ${sizes}\n${where}\n`),
  });
  return EXIT.done;
}
