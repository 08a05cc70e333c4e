// Quantizes on a scratch disk with driver.py, then copies the result to the store.

import { copyFile, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import which from "which";
import { assetPath } from "#base/assets.ts";
import { InputError, PlatformError } from "#base/errors.ts";
import { runUntilExit } from "#base/io/child-process.ts";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import { withScratch } from "#base/io/scratch.ts";
import type { Supervision } from "#base/progress.ts";
import { readCheckpoint } from "../adapter/read-checkpoint.ts";
import { openFolderSource } from "../checkpoint/folder-source.ts";
import type { ModelSource } from "../checkpoint/source.ts";
import type { Calibration } from "../recipe/calibration.ts";
import type { Engine } from "../recipe/engine-options.ts";
import { formatOf } from "../recipe/formats.ts";
import { type WeightsPlan, planWeights } from "../recipe/plan.ts";
import { type QuantizingRecipe, describeRecipe } from "../recipe/recipe.ts";
import { openFolderStore } from "../store/folder-store.ts";
import type { StoredFile } from "../store/weights-index.ts";
import { type Destination, transferFiles } from "../transfer/transfer.ts";

/** Disk headroom: the output size is an estimate, and AutoRound may keep two copies while saving. */
const OUTPUT_COPIES = 2;
const PROGRESS_BAR = /^(.*?):? *\d+%\|.*\| *(\d+)\/(\d+)/;

/** Where the Python engines are installed, and where they write temporary files. */
export interface PythonSetup {
  cacheFolder: string;
  python: string | undefined;
  scratchFolder: string;
}

export interface EngineJob extends Destination {
  source: ModelSource;
  plan: WeightsPlan;
  recipe: QuantizingRecipe & { engine: Engine };
  calibration: Calibration | undefined;
  pythonSetup: PythonSetup;
}

async function runDriver(
  { recipe, calibration, source }: EngineJob,
  paths: Record<"bin" | "scratch" | "input" | "out", string>,
  { progress, signal }: Supervision,
): Promise<void> {
  const { engine } = recipe;
  const jobFile = join(paths.scratch, "job.json");
  const dataFile = join(paths.scratch, "calibration.jsonl");
  const errorFile = join(paths.scratch, "input-error.txt");
  const lines = calibration?.entries.map((entry) => JSON.stringify(entry));
  await writeFile(dataFile, lines?.join("\n") ?? "");
  await writeFile(
    jobFile,
    JSON.stringify({
      engine: engine.name,
      method: engine.method,
      preset: formatOf(recipe).preset,
      zero_points: engine.zero_points,
      group_size: recipe.mode === "w4a16" ? recipe.group_size : undefined,
      source: paths.input,
      out: paths.out,
      error_file: errorFile,
      calibration: calibration && dataFile,
      samples: engine.calibration?.samples,
      sample_tokens: engine.calibration?.sample_tokens,
      iterations: engine.iterations,
    }),
  );
  const label = `Quantizing to ${describeRecipe(recipe)}`;
  await progress.during({ label }, async (task) => {
    const onLine = (line: string): void => {
      const [, isNote, message] = /^paddock: (note: )?(.*)/.exec(line) ?? [];
      const [, step, done, total] = PROGRESS_BAR.exec(line) ?? [];
      if (message !== undefined && isNote) {
        progress.note(message);
      } else if (message !== undefined || step !== undefined) {
        task.describe(message ?? `${step} ${done} of ${total}`.trim());
      }
    };
    const driver = await runUntilExit(
      {
        program: join(paths.bin, "python"),
        args: ["-P", assetPath("driver.py"), jobFile],
        // The engines write logs and offloaded layers to their working directory.
        cwd: paths.scratch,
        env: { HF_HUB_OFFLINE: "1", TMPDIR: paths.scratch },
        onLine,
      },
      signal,
    );
    if (driver.succeeded) {
      return;
    }
    const cause = await readFile(errorFile, "utf8").catch(() => undefined);
    throw cause === undefined
      ? new PlatformError(`${engine.name} ${driver.outcome?.description}.`, {
          fix: "See the end of the engine's log. SIGKILL usually means that it ran out of memory.",
          log: driver.lastLines(),
        })
      : new InputError(
          `${engine.name} cannot quantize ${source.name}: ${cause}.`,
          {
            fix: "Fix the model or the calibration file and resubmit, or use the mode none.",
            field: "quantization",
          },
        );
  });
}

export async function runPythonEngine(
  job: EngineJob,
  supervision: Supervision,
): Promise<StoredFile[]> {
  const { source, plan, target, limits, pythonSetup } = job;
  const checkpoint = await readCheckpoint(source);
  const bytes =
    (source.folder ? 0 : plan.sourceBytes) + OUTPUT_COPIES * plan.outputBytes;
  return withScratch(pythonSetup.scratchFolder, bytes, async (scratch) => {
    const bin = await ensureEnvironment(
      {
        ...pythonSetup,
        name: "quantizers",
        requirementsFile: assetPath("quantizers.txt"),
        usesGpu: (await which("nvidia-smi", { nothrow: true })) !== null,
      },
      supervision,
    );
    const input = source.folder ?? join(scratch, "source");
    if (source.folder === undefined) {
      const download = {
        source,
        plan: planWeights(checkpoint, { mode: "none" }),
        target: openFolderStore(input),
        limits,
        label: "Downloading",
      };
      await transferFiles(download, supervision);
    }
    const out = join(scratch, "quantized");
    await runDriver(job, { bin, scratch, input, out }, supervision);

    // Engines rewrite the tokenizer when saving, so restore the author's original files.
    for (const { name } of checkpoint.companions) {
      await copyFile(join(input, name), join(out, name));
    }
    const quantized = await openFolderSource(out, supervision.signal);
    const result = {
      ...(await readCheckpoint(quantized)),
      companions: checkpoint.companions,
    };
    return transferFiles(
      {
        source: quantized,
        plan: planWeights(result, { mode: "none" }),
        target,
        limits,
        label: "Storing",
        onStored: job.onStored,
      },
      supervision,
    );
  });
}
