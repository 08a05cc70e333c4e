import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openProgress } from "#base/io/progress-display.ts";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import { pythonSettings } from "#connect/adapters.ts";
import { readTensors } from "../support/models.ts";
import { paddock, scratchFolder } from "../support/paddock.ts";
import { findPython } from "../support/programs.ts";

const LEAST_SIMILARITY = { fp8: 0.99, "fp8-block": 0.99, w4a16: 0.9 };

test.skipIf(!findPython())(
  "transformers loads each architecture once quantized, and gives nearly its logits",
  async () => {
    const supervision = {
      progress: await openProgress(process.stderr),
      signal: new AbortController().signal,
    };
    const bin = await ensureEnvironment(
      {
        name: "cpu-engine",
        requirementsFile: "dist/cpu-engine.txt",
        ...pythonSettings(),
      },
      supervision,
    );
    const root = scratchFolder();
    const python = (verb: string) => {
      const env = { ...process.env, HF_HUB_OFFLINE: "1" };
      const output = execFileSync(
        join(bin, "python"),
        ["test/slow/architectures.py", verb, root],
        { encoding: "utf8", env, stdio: "pipe" },
      );
      return JSON.parse(output.trim().split("\n").at(-1) ?? "");
    };

    const parameterCounts = python("write");
    expect(Object.keys(parameterCounts)).toHaveLength(13);
    const expected: Record<string, unknown> = {};
    for (const name of Object.keys(parameterCounts)) {
      for (const [mode, least] of Object.entries(LEAST_SIMILARITY)) {
        const out = join(root, name, mode);
        const { stdout } = await paddock([
          "quantize",
          join(root, name, "source"),
          "--mode",
          mode,
          "--out",
          out,
          "--json",
        ]);
        // GLM's routing bias is a buffer in transformers: two values in its one MoE layer.
        expect.soft(JSON.parse(stdout), name).toMatchObject({
          parameters: parameterCounts[name] + (name.startsWith("Glm") ? 2 : 0),
        });
        const leftWide = [...readTensors(out).values()].filter(
          (tensor) =>
            tensor.name.endsWith(".weight") &&
            tensor.dtype === "BF16" &&
            tensor.shape.length === 2,
        );
        expect
          .soft(
            leftWide
              .map((tensor) => tensor.name)
              .filter(
                (one) =>
                  !/embed|lm_head|[._]gate\.|vision_tower|multi_modal/.test(
                    one,
                  ),
              ),
          )
          .toEqual([]);
        // transformers cannot yet unpack experts in blocks, llm-compressor's own included.
        const isBeyondTransformers =
          mode === "fp8-block" && /Moe|Mixtral/.test(name);
        const refused = {
          error: expect.stringContaining("conversion of the weights"),
        };
        const loaded = {
          unmatched: [],
          similarity: expect.toSatisfy((value: number) => value > least),
        };
        expected[`${name}/${mode}`] = isBeyondTransformers ? refused : loaded;
      }
    }
    expect(python("judge")).toMatchObject(expected);
  },
);
