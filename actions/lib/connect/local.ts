// The adapters of `paddock run`: a work folder, and engines as child processes.

import {
  type EngineChoice,
  LocalServing,
} from "#adapters/local/local-serving.ts";
import { WorkFolder } from "#adapters/local/work-folder.ts";
import { LocalRun } from "#apps/local/local-run.ts";
import { filesIn } from "#base/io/disk-files.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { bucketAdapters, openStore, pythonSettings } from "./adapters.ts";

export async function openLocalRun(
  settings: Settings,
  { workDir, engine }: { workDir: string; engine: EngineChoice },
): Promise<LocalRun> {
  const work = await WorkFolder.open(workDir);
  const serving = new LocalServing({ engine, work, ...pythonSettings() });
  return new LocalRun(work, {
    ...bucketAdapters(settings, filesIn()),
    openStore: ({ service }, signal) =>
      openStore(work.weightsFolder(service), settings, signal),
    // Left to the upload stage, which verifies the folder's checksums.
    findStored: () => Promise.resolve(undefined),
    findElsewhere: () => Promise.resolve([]),
    openObjects: () => Promise.resolve(work.objects),
    serving,
    canShare: () => serving.canShare(),
    stopServers: (except) => serving.stop(except),
  });
}
