// Reads battle files plainly, or reads and rates them as Paddock does, and prints the seconds.

import { once } from "node:events";
import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import { KIB } from "#base/units.ts";
import { loadBattleFiles } from "#pipeline/arena/battles/battle-file.ts";
import { readBattles } from "#pipeline/arena/battles/read-battles.ts";
import { rate } from "#pipeline/arena/ratings/ratings.ts";

/** Keeps nothing, and listens for lines, which is faster than awaiting each. */
async function parsePlainly(paths: readonly string[]): Promise<undefined> {
  for (const path of paths) {
    const lines = createInterface({ input: createReadStream(path) });
    lines.on(
      "line",
      path.endsWith(".csv")
        ? (line): unknown => line.split(",")
        : (line): unknown => JSON.parse(line),
    );
    await once(lines, "close");
  }
}

async function time([reader, ...paths]: string[]): Promise<void> {
  const start = performance.now();
  const imported =
    reader === "plain"
      ? await parsePlainly(paths)
      : readBattles(await loadBattleFiles(paths));
  const readAt = performance.now();
  if (imported !== undefined) {
    rate(imported.tally, { prior: true });
  }
  const times = {
    read: (readAt - start) / 1000,
    fit: (performance.now() - readAt) / 1000,
    peakBytes: process.resourceUsage().maxRSS * KIB,
  };
  process.stdout.write(`${JSON.stringify(times)}\n`);
}

void time(process.argv.slice(2));
