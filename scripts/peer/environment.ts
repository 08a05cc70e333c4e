import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import type { Supervision } from "#base/progress.ts";
import { pythonSettings } from "#connect/adapters.ts";

export interface PeerJob {
  source: string;
  out: string;
  mode: string;
  groupSize?: number;
  adapter?: string;
  /** How scales are chosen. Default: by the largest magnitude. */
  observer?: string;
  /** The modules to leave unquantized. Default: those of a Llama or a MoE. */
  ignore?: string[];
}

/** The Python of the pinned environment that has llm-compressor. */
export async function peerPython(supervision: Supervision): Promise<string> {
  const spec = {
    name: "quantizers",
    requirementsFile: "actions/lib/model/weights/engines/quantizers.txt",
    ...pythonSettings(),
  };
  return join(await ensureEnvironment(spec, supervision), "python");
}

const PEFT = "peft==0.22.0";

/** The variables with which that Python also finds PEFT. Paddock's engines do not need it, so it is kept apart. */
export function peftVariables(python: string): { PYTHONPATH: string } {
  const folder = join(pythonSettings().cacheFolder, PEFT.replace("==", "-"));
  if (!existsSync(folder)) {
    execFileSync(python, [
      "-m",
      "pip",
      "install",
      "--quiet",
      "--no-deps",
      "--target",
      folder,
      PEFT,
    ]);
  }
  return { PYTHONPATH: folder };
}

export function peerArguments(jobs: readonly PeerJob[]): string[] {
  return ["scripts/peer/quantize.py", JSON.stringify(jobs)];
}
