// Three real adapters that route tickets: a good one, an undertrained one, and one that has two labels swapped.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { chunk, range } from "es-toolkit";
import { expect, test } from "vitest";
import { shuffled } from "#base/statistics.ts";
import { jsonLines } from "../support/cases.ts";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import { runPeer } from "../support/peer.ts";
import { findPython } from "../support/programs.ts";

const BASE = "HuggingFaceTB/SmolLM2-135M-Instruct";
const { HF_ENDPOINT, NODE_EXTRA_CA_CERTS } = process.env;
const env = { HF_ENDPOINT, NODE_EXTRA_CA_CERTS };
const TICKETS = [
  (thing: string) => `I was charged twice for the ${thing}.`,
  (thing: string) => `My ${thing} has not arrived.`,
  (thing: string) => `The ${thing} is broken.`,
];

/** A ticket's queue is the label at its place. */
function chatsOf(things: string, labels = "123") {
  return things.split(" ").flatMap((thing) =>
    TICKETS.map((ticket, kind) => [
      { role: "system", content: "Route it." },
      { role: "user", content: ticket(thing) },
      { role: "assistant", content: labels[kind] },
    ]),
  );
}

function batches(epochs: number, labels?: string) {
  const things = "lamp chair phone book clock shoe bag desk";
  return range(epochs).flatMap((epoch) =>
    chunk(shuffled(chatsOf(things, labels), String(epoch)), 6),
  );
}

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
    writeFile(cwd, "lessons.json", JSON.stringify(lessons));
    await runPeer("test/slow/adapters.py", "train", cwd);
    writeFile(
      cwd,
      "held-out.jsonl",
      jsonLines(
        chatsOf("kettle mirror pillow camera").map((messages) => ({
          messages,
        })),
      ),
    );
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
