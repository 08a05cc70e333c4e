import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { mean } from "es-toolkit";
import { describe, expect, test } from "vitest";
import { filesIn } from "#base/io/disk-files.ts";
import { prompterOf } from "#model/prompt/build-prompt.ts";
import { loadTokenizer } from "#model/prompt/tokenizer.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { profileOf } from "#serving/replies/profile.ts";
import { RequestBuilder } from "#serving/replies/request-builder.ts";
import { readWorkload } from "#serving/stress/workload.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { expectClientsToWork } from "../support/openai-clients.ts";
import {
  paddock,
  scratchFolder,
  startPaddock,
  writeFile,
} from "../support/paddock.ts";
import { cpuEngine } from "../support/peer.ts";
import { findPython } from "../support/programs.ts";

const REQUESTS = 3;
const { HF_ENDPOINT, NODE_EXTRA_CA_CERTS } = process.env;
const env = { HF_ENDPOINT, NODE_EXTRA_CA_CERTS };

/** These read the model from the real Hub, or from the user's own mirror. */
describe.skipIf(!findPython())("the real model on transformers serve", () => {
  test.each([
    {
      quantization: "fp8-block",
      formatter: "pygmalion",
      line: "formatter: pygmalion\n",
    },
    { quantization: "w4a16", formatter: "its own template", line: "" },
  ])(
    "answers as $quantization through $formatter",
    async ({ quantization, line }) => {
      const cwd = scratchFolder();
      const example = readFileSync("submissions/examples/smollm2.yaml", "utf8")
        .replace(/^quantization: .*/m, `quantization: ${quantization}`)
        .replace(/^evaluation:.*\n/m, "")
        .replace(/^stress:[^]*/m, line);
      writeFile(
        cwd,
        "a.yaml",
        `${example}stress: {requests: ${REQUESTS}, timeout_s: 120, load: none, limits: {max_broken_share: 0.7}}\nevaluation: {against: source, samples: 3}\n`,
      );
      const result = await paddock(
        ["run", "a.yaml", "--engine", "transformers", "--json"],
        { cwd, env },
      );
      expect(result).toMatchObject({ status: 0 });

      const record = JSON.parse(result.stdout);
      const { model, weights, submission, stress, evaluation } = record;
      expect(model).toMatchObject({
        architecture: "LlamaForCausalLM",
        parameters: 134_515_008,
      });
      expect(weights.recipe.mode).toBe(quantization);
      expect(evaluation.reference.kl).toBeGreaterThan(0.005);
      expect(evaluation.reference.kl > 0.1).toBe(quantization === "w4a16");
      expect(stress.rounds).toMatchObject([{ requests: REQUESTS, failed: 0 }]);
      expect(stress.rounds[0].first_token_s.p50).toBeLessThan(
        stress.rounds[0].percentiles[50],
      );
      const replies = stress.samples
        .map((sample: { reply: string }) => sample.reply)
        .join("");
      expect(replies).toMatch(/\b[a-z]{3,} [a-z]{2,}\b/);
      expect(replies).not.toContain(line ? "\n" : "<|im_end|>");

      const folder = join(cwd, ".paddock/weights", weights.name);
      const tokenizer = await loadTokenizer(
        await openFolderSource(folder, new AbortController().signal),
      );
      const endpoint = { url: "", engine: "transformers", model: "" };
      const requests = new RequestBuilder(
        profileOf({ ...record, endpoint }, settingsSchema.parse({})),
        prompterOf(tokenizer),
      );
      const options = {
        timeoutSeconds: 1,
        signal: new AbortController().signal,
      };
      const counted: number[] = [];
      for (const one of (await readWorkload(submission, filesIn())).slice(
        0,
        REQUESTS,
      )) {
        const { api, body, prompt } = await requests.ofConversation(
          one,
          {},
          options,
        );
        expect(api).toBe(line ? "text" : "chat");
        counted.push((prompt ?? (await requests.render(body))).tokens);
      }
      expect(
        stress.rounds[0].prompt_tokens,
        "the engine counts the tokens that we do",
      ).toBe(mean(counted));
    },
  );

  test("the example, with --serve, answers OpenAI's clients", async () => {
    const { child, output, result } = startPaddock(
      [
        "run",
        resolve("submissions/examples/smollm2.yaml"),
        "--engine=transformers",
        "--serve",
        "--port=0",
      ],
      { cwd: scratchFolder(), env },
    );
    await expect
      .poll(() => output.stdout, { timeout: 600_000 })
      .toContain("Ctrl-C");
    const [, url = ""] = /vote at (\S+)/.exec(output.stdout) ?? [];
    await expectClientsToWork(
      url,
      "examples/smollm2",
      join(await cpuEngine(), "python"),
    );
    child.kill("SIGINT");
    expect((await result).status).toBe(0);
  });
});
