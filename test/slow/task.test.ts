// Three real adapters that route tickets: a good one, an undertrained one, and one that has two labels swapped.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import { findPython } from "../support/programs.ts";
import { HELD_OUT, batches, train } from "../support/tickets.ts";

const BASE = "HuggingFaceTB/SmolLM2-135M-Instruct";
const { HF_ENDPOINT, NODE_EXTRA_CA_CERTS } = process.env;
const env = { HF_ENDPOINT, NODE_EXTRA_CA_CERTS };

test.skipIf(!findPython())(
  "held-out rows rank the good adapter first, and keep the others from replacing it",
  async () => {
    const cwd = scratchFolder();
    await paddock(["quantize", BASE, "--mode=none", "--out=base"], {
      cwd,
      env,
    });
    const lessons = {
      early: batches(1).slice(0, 1),
      good: batches(8),
      swapped: batches(6, "213"),
    };
    await train(cwd, lessons);
    writeFile(cwd, "held-out.jsonl", HELD_OUT);
    // The limits only keep a run short on a CPU.
    const write = (name: string, adapter = name) =>
      writeFile(
        cwd,
        `${name}.yaml`,
        `model_repo: ./${adapter}\nbase_model: ./base\ngeneration_params: {max_output_tokens: 3, max_input_tokens: 64}\n` +
          "stress: {requests: 1, timeout_s: 120, load: none, limits: {max_broken_share: 1}}\n" +
          "evaluation: {cases: held-out.jsonl, texts: held-out.jsonl}\n",
      );
    const run = (...files: string[]) =>
      paddock(["run", ...files, "--engine", "transformers"], { cwd });

    const sweep = await run(...Object.keys(lessons).map((name) => write(name)));
    expect(sweep).toMatchObject({ status: 0 });
    expect(
      sweep.stdout
        .match(/^\| \d\. .*? of 12/gm)
        ?.map((row) => row.replaceAll(/ +/g, " ")),
    ).toEqual([
      "| 1. `good.yaml` | ✅ Passed | 12 of 12",
      "| 2. `swapped.yaml` | ✅ Passed | 4 of 12",
      expect.stringContaining("| 3. `early.yaml`"),
    ]);
    const recordOf = (name: string) =>
      JSON.parse(
        readFileSync(
          join(cwd, `.paddock/records/local-${name}_v1.json`),
          "utf8",
        ),
      );
    expect(recordOf("good")).toMatchObject({
      weights: { recipe: { mode: "fp8" } },
      evaluation: { tokens: 24 },
    });
    expect(
      recordOf("good").evaluation.perplexity,
      "held-out loss follows the task",
    ).toBeLessThan(recordOf("swapped").evaluation.perplexity / 1.5);

    expect(await run(write("good", "swapped"), "--resubmit")).toMatchObject({
      status: 1,
      stdout: expect.stringContaining(
        "4 of 12 cases pass, was 12: fixed 0, broke 8. Worse than local-good_v1.",
      ),
    });
  },
);
