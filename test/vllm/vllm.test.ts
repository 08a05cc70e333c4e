import { existsSync, readFileSync, readdirSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { isQuiet, readCounters } from "#serving/replies/counters.ts";
import { startGateway } from "../support/gateway.ts";
import { expectClientsToWork } from "../support/openai-clients.ts";
import { runPod } from "../support/pod-processes.ts";
import { findProgram } from "../support/programs.ts";
import { storeSecret } from "../support/store-secret.ts";
import { BUCKET, eventually, submission, useWorlds } from "../support/world.ts";

const FOLDER = resolve(process.env["PADDOCK_TEST_VLLM"] ?? ".tools/vllm");
const BIN = join(FOLDER, "bin");
const STOP_WORDS = ["\n", "<|im_end|>", "<|im_start|>", "####", "</s>"];
const INPUT_TOKENS = 64;

/** On a CPU, fp8 is too slow for many requests, and so is bf16 without AVX-512. */
const FASTEST = /\bavx512f\b/.test(readFileSync("/proc/cpuinfo", "utf8"))
  ? { mode: "w4a16", dtype: "auto", leftOut: "" }
  : { mode: "none", dtype: "float32", leftOut: "w4a16 needs AVX-512. " };

const { start, unavailable } = useWorlds();
const vllm = findProgram(join(BIN, "vllm"), ".ci/install-engines");

interface Options {
  loader: string;
  mode: string;
  dtype?: string;
  sampling: object;
  load: object | "none";
}

/** Merges a submission, and expects it to pass the stress check on a pod of real processes. */
async function deploy({ loader, mode, dtype, sampling, load }: Options) {
  const world = await start({
    repo: join(FOLDER, "model"),
    cluster: { loader },
    pipeline: { poll_s: 2 },
  });
  const pod = runPod(world.cluster, BIN, storeSecret(world.minio.env));
  const { number } = world.merge({
    "submissions/smollm2.yaml": submission({
      quantization: mode,
      formatter: "chatml",
      evaluation: { samples: 2 },
      generation_params: {
        stopping_words: STOP_WORDS,
        max_input_tokens: INPUT_TOKENS,
        max_output_tokens: 6,
        ...sampling,
      },
      serving: { vllm_args: { "enforce-eager": true, dtype } },
      stress: {
        requests: 3,
        timeout_s: 300,
        load,
        limits: { max_broken_share: 0.7 },
      },
    }),
  });
  expect((await world.run()).failed).toEqual([]);
  await world.expectSettled(1);

  const { stress, weights, evaluation } = world.records()["v1"];
  expect(weights.recipe.mode).toBe(mode);
  expect(evaluation.unmeasured).toEqual([]);
  // Guessing among the vocabulary would give 49,152.
  expect(evaluation.perplexity).toBeLessThan(40);
  expect(stress.rounds).toMatchObject([
    { failed: 0, first_token_s: {}, per_token_s: {} },
  ]);
  expect(stress.rounds[0].prompt_tokens).toBeLessThanOrEqual(INPUT_TOKENS);
  expect(stress.health.findings.map(({ kind = "" }) => kind)).not.toContain(
    "stop_ignored",
  );
  expect(stress.samples.map(({ reply = "" }) => reply).join("\n")).toMatch(
    /\b[a-z]{2,}\p{P}* [a-z]{2,}\b/iu,
  );
  const report = world.comment(number);
  expect(report).toMatch(
    /✅ Deployed[^]*3 of 3 requests answered[^]*135M parameters/,
  );

  async function expectRevertToEndProcesses() {
    expect(pod.processes()).not.toEqual([]);
    world.revert(number);
    expect((await world.run()).failed).toEqual([]);
    await world.expectSettled(0);
    expect(world.states()).toEqual({ v1: "torndown" });
    expect(pod.processes()).toEqual([]);
  }
  return { world, pod, stress, report, expectRevertToEndProcesses };
}

describe.skipIf(unavailable || !vllm)("the loop on a real vLLM", () => {
  process.stderr.write(
    `Modes left out: ${FASTEST.leftOut}fp8-block needs AMX, and a model whose sizes 128 divides.\n`,
  );

  test(`KServe's initializer fetches the weights (${FASTEST.mode}), vLLM gives 8 replies to each request, and OpenAI's clients reach it`, async () => {
    const { world, pod, stress, expectRevertToEndProcesses } = await deploy({
      ...FASTEST,
      loader: "initializer",
      sampling: { temperature: 0.7, best_of: 8 },
      load: { levels: [2], requests: 4 },
    });
    expect(readdirSync(pod.modelFolder).toSorted()).toEqual(
      (await world.storedKeys()).map((key) => basename(key)).toSorted(),
    );
    expect(stress.health.replies).toBe(8 * stress.health.requests);
    expect(stress.sweep.levels).toMatchObject([
      { load: 1 },
      { load: 2, failed: 0 },
    ]);

    // Paddock's own requests are in the first reading, and a run's probes add nothing.
    const { endpoint, use } = world.records()["v1"];
    const [[process, work]] = Object.entries<number>(use.counters);
    expect(process).toMatch(/^\d{10}\.\d+ \d{10}\.\d+$/);
    expect(work).toBeGreaterThan(0);
    const metrics = await (await fetch(`${endpoint.url}/metrics`)).text();
    for (const name of [
      "request_success",
      "prompt_tokens",
      "generation_tokens",
    ]) {
      expect(metrics).toContain(`\nvllm:${name}_total{`);
    }
    await world.run({ scheduled: true });
    expect(world.records()["v1"].use).toEqual(use);

    const { url } = await startGateway({
      store: `s3://${BUCKET}/${world.cluster.namespace}`,
      env: world.minio.env,
      settings: { timeout_s: 300 },
    });
    const model = "smollm2";
    const client = await expectClientsToWork(url, model, join(BIN, "python"));
    const echoed = await client.completions.create({
      model,
      prompt: [[504, 2644, 2643]],
      echo: true,
      logprobs: 1,
      max_tokens: 1,
    });
    expect(echoed.choices[0]?.logprobs?.token_logprobs).toHaveLength(4);

    // A drain waits on these counters, and a client that leaves must free the engine.
    const long = await client.completions.create({
      model,
      prompt: "1, 2, 3,",
      max_tokens: 4000,
      temperature: 0,
      stop: [],
      stream: true,
    });
    await eventually(() => isQuiet(endpoint.url)).toBe(false);
    long.controller.abort();
    await eventually(() => isQuiet(endpoint.url)).toBe(true);
    expect(
      (await readCounters(endpoint.url, 1))?.counters[process],
    ).toBeGreaterThan(work);
    await expectRevertToEndProcesses();
  });

  test("vLLM streams the weights (fp8) from the store", async () => {
    const { pod, report, expectRevertToEndProcesses } = await deploy({
      loader: "streamer",
      mode: "fp8",
      sampling: { temperature: 0, best_of: 1 },
      load: "none",
    });
    expect(existsSync(pod.modelFolder)).toBe(false);
    expect(report).toContain("fp8: 269 MB → 163 MB");
    await expectRevertToEndProcesses();
  });
});
