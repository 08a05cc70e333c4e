// Writes test/golden/weights/ by quantizing the generated models with the real llm-compressor.

import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { GOLDEN_CASES, recipeName } from "../test/support/golden-cases.ts";
import { digestTensors } from "../test/support/models.ts";
import { supervised } from "./paddock/frame.ts";
import { peerArguments, peerPython } from "./peer/environment.ts";

const GOLDEN = "test/golden/weights";

await supervised(async (supervision) => {
  const python = await peerPython(supervision);
  const scratch = mkdtempSync(join(tmpdir(), "paddock-goldens-"));
  try {
    const cases = GOLDEN_CASES.map(({ name, write, recipes }) => {
      const source = write(join(scratch, name));
      const jobs = recipes.map((recipe) => ({
        ...recipe,
        source,
        out: `${source}-${recipeName(recipe)}`,
      }));
      return { name, source, jobs };
    });
    execFileSync(python, peerArguments(cases.flatMap(({ jobs }) => jobs)), {
      stdio: "inherit",
    });

    mkdirSync(GOLDEN, { recursive: true });
    for (const { name, source, jobs } of cases) {
      const outputs = Object.fromEntries(
        jobs.map((job) => [recipeName(job), digestTensors(job.out)]),
      );
      const golden = { source: digestTensors(source), ...outputs };
      writeFileSync(
        join(GOLDEN, `${name}.json`),
        `${JSON.stringify(golden, null, 2)}\n`,
      );
    }
    return 0;
  } finally {
    rmSync(scratch, { recursive: true });
  }
});
