import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { printable } from "#base/documents/printable.ts";
import { InputError } from "#base/errors.ts";
import { formatBytes, formatParameters } from "#base/format.ts";
import { filesIn } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { openSource, openStore, pythonSetupOf } from "#connect/adapters.ts";
import {
  type ModelReference,
  normalizeSubfolder,
  parseModelReference,
} from "#model/weights/checkpoint/model-reference.ts";
import { quantize as makeWeights } from "#model/weights/engines/quantize.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import { resolveEngine } from "#model/weights/recipe/engine-options.ts";
import {
  type GroupSize,
  type Mode,
  describeRecipe,
} from "#model/weights/recipe/recipe.ts";
import { parseShare } from "#model/weights/recipe/shares.ts";
import { limitsOf } from "#model/weights/recipe/transfer-limits.ts";
import { organizationOf } from "#pipeline/stages/adapters.ts";
import { readSettings } from "#spec/settings/read-settings.ts";
import { type EngineOptions, engineRequestOf } from "./arguments.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

export interface QuantizeOptions extends CommonOptions, EngineOptions {
  mode: Mode;
  out: string;
  groupSize?: GroupSize;
  gpus: number;
  revision?: string;
  subfolder?: string;
  base?: string;
  baseRevision?: string;
  tokenizer?: string;
  part?: string;
}

/** On the command line, any existing path is treated as a folder, even without a leading ./. */
function modelOf(source: string, options: QuantizeOptions): ModelReference {
  const located = (text: string): string =>
    existsSync(text) ? resolve(text) : text;
  const reference = parseModelReference(located(source));
  if (reference === undefined) {
    throw new InputError(`${source} is neither a folder nor a Hub repo.`, {
      fix: "Name a folder that exists, Org/Model, a Hub URL, or s3://bucket/prefix.",
    });
  }
  return {
    model_repo: reference.model_repo,
    revision: options.revision ?? reference.revision,
    subfolder: normalizeSubfolder(options.subfolder) ?? reference.subfolder,
    base_model: options.base && located(options.base),
    base_revision: options.baseRevision,
    tokenizer: options.tokenizer && located(options.tokenizer),
  };
}

export async function quantize(
  sourceText: string,
  options: QuantizeOptions,
  supervision: Supervision,
): Promise<number> {
  const model = modelOf(sourceText, options);
  const share =
    options.part === undefined ? undefined : parseShare(options.part);
  const settings = await readSettings(options.config);
  const { signal } = supervision;
  const calibration = await readCalibration(filesIn("."), options.calibration);
  const engine = resolveEngine(engineRequestOf(options), calibration?.sha256);
  const result = await makeWeights(
    {
      model,
      source: await openSource(model, settings, signal),
      store: await openStore(options.out, settings, signal),
      request: {
        mode: options.mode,
        group_size: options.groupSize,
        method: options.method,
        engine,
      },
      calibration,
      organization: organizationOf(
        { settings, openSource: (repo) => openSource(repo, settings, signal) },
        signal,
      ),
      pythonSetup: pythonSetupOf(settings),
      gpus: options.gpus,
      share,
      limits: limitsOf(settings.transfer),
    },
    supervision,
  );
  const summary = `${result.architecture}, ${formatParameters(result.parameters)} parameters, ${describeRecipe(result.recipe)}`;
  const sizes = `${formatBytes(result.source_bytes)} → ${formatBytes(result.output_bytes)}`;
  const destination =
    result.complete === false
      ? `Part ${options.part} is in ${result.location}. The weights are complete once the other parts have run.`
      : `${result.reused ? "Already in" : "Written to"} ${result.location}`;
  printResult(options, {
    json: result,
    text: printable(`${summary}: ${sizes}\n${destination}\n`),
  });
  return EXIT.done;
}
