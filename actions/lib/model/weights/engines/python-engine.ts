// Quantizes on a scratch disk with driver.py, then sends the result on.

import { copyFile, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import which from "which";
import { assetPath } from "#base/assets.ts";
import { InputError, PlatformError } from "#base/errors.ts";
import { runToEnd } from "#base/io/child-process.ts";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import { withScratch } from "#base/io/scratch.ts";
import type { Supervision } from "#base/progress.ts";
import { readCheckpoint } from "../checkpoint/checkpoint.ts";
import { openFolderSource } from "../checkpoint/folder-source.ts";
import type { Calibration } from "../recipe/calibration.ts";
import type { Engine } from "../recipe/engine-options.ts";
import { planWeights } from "../recipe/plan.ts";
import { type QuantizingRecipe, describeRecipe } from "../recipe/recipe.ts";
import { openFolderStore } from "../store/folder-store.ts";
import type { StoredFile } from "../store/weights-index.ts";
import { type Transfer, transferFiles } from "../transfer/transfer.ts";

/** The output's size is an estimate, and AutoRound may hold it twice while it saves. */
const OUTPUT_COPIES = 2;
const PROGRESS_BAR = /^(.*?):? *\d+%\|.*\| *(\d+)\/(\d+)/;

/** Where the Python engines live and work. */
export interface PythonSetup {
  cacheFolder: string;
  python: string | undefined;
  scratchFolder: string;
}

export interface EngineJob extends Pick<
  Transfer,
  "source" | "plan" | "target" | "limits" | "onStored"
> {
  recipe: QuantizingRecipe & { engine: Engine };
  calibration: Calibration | undefined;
  pythonSetup: PythonSetup;
}

async function runDriver(
  { recipe, calibration, source }: EngineJob,
  places: Record<"bin" | "scratch" | "input" | "out", string>,
  { progress, signal }: Supervision,
): Promise<void> {
  const { engine } = recipe;
  const jobFile = join(places.scratch, "job.json");
  const dataFile = join(places.scratch, "calibration.jsonl");
  const errorFile = join(places.scratch, "input-error.txt");
  const lines = calibration?.entries.map((entry) => JSON.stringify(entry));
  await writeFile(dataFile, lines?.join("\n") ?? "");
  await writeFile(
    jobFile,
    JSON.stringify({
      engine: engine.name,
      method: engine.method,
      mode: recipe.mode,
      group_size: recipe.mode === "w4a16" ? recipe.group_size : undefined,
      source: places.input,
      out: places.out,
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
      const [, isNote, own] = /^paddock: (note: )?(.*)/.exec(line) ?? [];
      const [, step, done, total] = PROGRESS_BAR.exec(line) ?? [];
      if (own !== undefined && isNote) {
        progress.note(own);
      } else if (own !== undefined || step !== undefined) {
        task.describe(own ?? `${step} ${done} of ${total}`.trim());
      }
    };
    const driver = await runToEnd(
      {
        program: join(places.bin, "python"),
        args: ["-P", assetPath("driver.py"), jobFile],
        // The engines write logs and offloaded layers where they stand.
        cwd: places.scratch,
        env: { HF_HUB_OFFLINE: "1", TMPDIR: places.scratch },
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
          fix: "See the end of its log. A kill usually means too little memory.",
          log: driver.lastLines(),
        })
      : new InputError(
          `${engine.name} cannot quantize ${source.name}: ${cause}.`,
          {
            fix: "Mend that and resubmit, or use the mode none.",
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

    // Engines save the tokenizer in their own way, and its bytes must stay the author's.
    for (const { name } of checkpoint.companions) {
      await copyFile(join(input, name), join(out, name));
    }
    const made = await openFolderSource(out, supervision.signal);
    const result = {
      ...(await readCheckpoint(made)),
      companions: checkpoint.companions,
    };
    return transferFiles(
      {
        source: made,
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
