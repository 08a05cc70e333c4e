import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import which from "which";
import { stringify } from "yaml";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";

const STOP_WORDS = ["\n", "<|im_end|>", "<|im_start|>", "####", "</s>"];

/** The model comes from the real Hub, or from the user's own mirror. */
describe("a real vLLM", () => {
  test.for(["fp8", "w4a16"])(
    "takes the manifest's arguments, %s weights and our requests",
    async (quantization, { skip }) => {
      expect(
        which.sync("vllm", { nothrow: true }),
        "vllm on the PATH",
      ).not.toBeNull();
      const cwd = scratchFolder();
      const submission = {
        model_repo: "HuggingFaceTB/SmolLM2-135M-Instruct",
        quantization,
        formatter: "chatml",
        generation_params: {
          temperature: 0.7,
          stopping_words: STOP_WORDS,
          max_input_tokens: 192,
          max_output_tokens: 16,
          best_of: 8,
        },
        serving: {
          vllm_args: { "enforce-eager": true, "gpu-memory-utilization": 0.25 },
        },
        stress: {
          requests: 3,
          timeout_s: 300,
          load: { levels: [2], requests: 4 },
        },
      };
      writeFile(cwd, "a.yaml", stringify(submission));
      const env = { HF_ENDPOINT: process.env["HF_ENDPOINT"] };
      const result = await paddock(
        ["run", "a.yaml", "--engine=vllm", "--json"],
        { cwd, env },
      );
      const { engine, service, stages, stress } = JSON.parse(result.stdout);
      expect(stages.at(-1).stage, `It printed ${result.stdout}`).toBe("stress");
      const log = readFileSync(
        join(cwd, ".paddock/logs", `${service.name}.vllm.log`),
        "utf8",
      );
      skip(
        log.includes("no attribute 'cpu_gemm_wna16'"),
        "vLLM loaded the weights, but its kernel for them needs AVX-512",
      );

      expect(result.status, `It printed ${result.stdout}`).toBe(0);
      expect(engine).toBe("vllm");
      expect(stress.health.replies).toBe(8 * stress.health.requests);
      expect(stress.health.findings.map(({ kind = "" }) => kind)).not.toContain(
        "stop_ignored",
      );
      expect(stress.rounds).toMatchObject([
        { failed: 0, first_token_s: {}, per_token_s: {} },
      ]);
      expect(stress.rounds[0].prompt_tokens).toBeLessThanOrEqual(192);
      expect(stress.sweep.levels).toMatchObject([
        { load: 1 },
        { load: 2, failed: 0 },
      ]);
      expect(stress.samples[0].reply).toMatch(/\b[a-z]{2,} [a-z]{2,}\b/i);
    },
  );
});
