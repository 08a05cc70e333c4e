import { readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { assetPath } from "#base/assets.ts";
import { PlatformError } from "#base/errors.ts";
import { runUntilExit } from "#base/io/child-process.ts";
import { withScratch } from "#base/io/scratch.ts";
import type { Supervision } from "#base/progress.ts";
import {
  LIKELIEST,
  type Logprobs,
  logprobsSchema,
} from "#serving/evaluation/logprobs.ts";
import type { Service } from "#serving/manifest/service.ts";
import { ENVIRONMENT, cpuDtype } from "./transformers-command.ts";

/** Loads the weights a second time, with their activations quantized as vLLM would have them. */
export function scoreWithTransformers(
  { service, bin, folder }: { service: Service; bin: string; folder: string },
  ids: readonly number[][],
  { signal, progress }: Supervision,
): Promise<Logprobs> {
  const score = async (scratch: string): Promise<Logprobs> => {
    const file = join(scratch, "texts.json");
    await writeFile(file, JSON.stringify(ids));
    const args = [
      assetPath("logprobs.py"),
      folder,
      await cpuDtype(service),
      String(LIKELIEST),
      file,
    ];
    const child = await runUntilExit(
      { program: join(bin, "python"), args, env: ENVIRONMENT },
      signal,
    );
    if (!child.succeeded) {
      throw new PlatformError(
        `transformers ${child.outcome?.description}: ${child.lastLines(1)}`,
        {
          fix: "Scoring needs memory for a second copy of the model.",
        },
      );
    }
    return logprobsSchema.parse(JSON.parse(await readFile(file, "utf8")));
  };
  return progress.during(
    { label: `Scoring the texts on ${service.name}` },
    () => withScratch(tmpdir(), 0, score),
  );
}
