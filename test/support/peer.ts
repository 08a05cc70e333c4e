import { execFileSync } from "node:child_process";
import { openProgress } from "#base/io/progress-display.ts";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import { pythonSettings } from "#connect/adapters.ts";
import { peerPython, peftVariables } from "../../scripts/peer/environment.ts";

export const supervision = {
  signal: new AbortController().signal,
  progress: await openProgress(process.stderr),
};

/** The `bin` folder of the environment that `paddock run` serves from. */
export function cpuEngine() {
  const requirementsFile = "actions/lib/adapters/local/cpu-engine.txt";
  return ensureEnvironment(
    { name: "cpu-engine", requirementsFile, ...pythonSettings() },
    supervision,
  );
}

/** Runs a script where llm-compressor, transformers and PEFT are installed. Returns the last line that it prints. */
export async function runPeer(...args: string[]) {
  const python = await peerPython(supervision);
  const env = {
    ...process.env,
    ...peftVariables(python),
    HF_HUB_OFFLINE: "1",
  };
  const output = execFileSync(python, args, {
    encoding: "utf8",
    stdio: "pipe",
    env,
    maxBuffer: 1e8,
  });
  return output.trim().split("\n").at(-1) ?? "";
}
