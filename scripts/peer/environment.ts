import { join } from "node:path";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import type { Supervision } from "#base/progress.ts";
import { pythonSettings } from "#connect/adapters.ts";

export interface PeerJob {
  source: string;
  out: string;
  mode: string;
  groupSize?: number;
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

export function peerArguments(jobs: readonly PeerJob[]): string[] {
  return ["scripts/peer/quantize.py", JSON.stringify(jobs)];
}
