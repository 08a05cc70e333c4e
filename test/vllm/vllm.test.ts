import { cpSync, existsSync, readFileSync, readdirSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { mapKeys, mapValues } from "es-toolkit";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { isQuiet, readCounters } from "#serving/replies/counters.ts";
import { TOKEN, startGateway } from "../support/gateway.ts";
import {
  expectAppsToWork,
  expectClientsToWork,
} from "../support/openai-clients.ts";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { runPod } from "../support/pod-processes.ts";
import { findProgram } from "../support/programs.ts";
import { storeSecret } from "../support/store-secret.ts";
import { BUCKET, eventually, submission, useWorlds } from "../support/world.ts";

const FOLDER = resolve(process.env["PADDOCK_TEST_VLLM"] ?? ".tools/vllm");
const BIN = join(FOLDER, "bin");
const MODEL = join(FOLDER, "model");
const STOP_WORDS = ["\n", "<|im_end|>", "<|im_start|>", "####", "</s>"];
const INPUT_TOKENS = 64;
const STRESS = {
  requests: 3,
  timeout_s: 300,
  load: "none",
  limits: { max_broken_share: 0.7 },
};
const DOOR = "The door code is 7421.";
/** 11 tokens. */
const FILLER = " The rain fell softly on the quiet old town today.";
const THINKING_TEMPLATE =
  "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}" +
  "<|im_start|>assistant\n{% if enable_thinking %}<think>{% else %}{# </think> #}{% endif %}";

/** On a CPU, fp8 is too slow for many requests, and so is bf16 without AVX-512. */
const FASTEST = /\bavx512f\b/.test(readFileSync("/proc/cpuinfo", "utf8"))
  ? { mode: "w4a16", dtype: "auto", leftOut: "" }
  : { mode: "none", dtype: "float32", leftOut: "w4a16 needs AVX-512. " };

const { start, unavailable } = useWorlds();
const vllm = findProgram(join(BIN, "vllm"), ".ci/install-engines");

function user(content: string) {
  return { role: "user" as const, content };
}

/** SmolLM2, with two of its spare tokens renamed to the marks of thinking, which it never closes by itself. */
function thinkingModel() {
  const folder = scratchFolder();
  cpSync(MODEL, folder, { recursive: true, dereference: true });
  for (const name of ["tokenizer.json", "tokenizer_config.json"]) {
    const text = readFileSync(join(MODEL, name), "utf8")
      .replaceAll("<reponame>", "<think>")
      .replaceAll("<file_sep>", "</think>");
    writeFile(folder, name, text);
  }
  writeFile(folder, "chat_template.jinja", THINKING_TEMPLATE);
  return folder;
}

/** Merges submissions that share a service, and expects them to pass the stress check on a pod of real processes. */
async function deploy(
  repo: string,
  loader: string,
  files: Record<string, object>,
) {
  const world = await start({
    repo,
    cluster: { loader },
    pipeline: { poll_s: 2 },
  });
  const pod = runPod(world.cluster, BIN, storeSecret(world.minio.env));
  const { number } = world.merge(
    mapKeys(
      mapValues(files, (fields) => submission({ stress: STRESS, ...fields })),
      (_, name) => `submissions/${name}.yaml`,
    ),
  );
  expect((await world.run()).failed).toEqual([]);
  await world.expectSettled(1);
  expect(Object.values(world.states())).toEqual(
    Object.keys(files).map(() => "deployed"),
  );

  const { stress, evaluation } = world.records()["v1"];
  expect(evaluation.unmeasured).toEqual([]);
  // Guessing among the vocabulary would give 49,152.
  expect(evaluation.perplexity).toBeLessThan(40);
  expect(stress.rounds).toMatchObject([
    { failed: 0, first_token_s: {}, per_token_s: {} },
  ]);
  expect(stress.rounds[0].prompt_tokens).toBeLessThanOrEqual(INPUT_TOKENS);

  async function openGateway() {
    const { url } = await startGateway({
      store: `s3://${BUCKET}/${world.cluster.namespace}`,
      env: world.minio.env,
    });
    return { url, client: new OpenAI({ baseURL: `${url}/v1`, apiKey: TOKEN }) };
  }

  async function expectRevertToEndProcesses() {
    expect(pod.processes()).not.toEqual([]);
    world.revert(number);
    expect((await world.run()).failed).toEqual([]);
    await world.expectSettled(0);
    expect(world.states()).toEqual(mapValues(world.states(), () => "torndown"));
    expect(pod.processes()).toEqual([]);
  }
  const report = world.comment(number);
  return {
    world,
    pod,
    stress,
    report,
    openGateway,
    expectRevertToEndProcesses,
  };
}

async function expectSameAsEngine(
  gateway: OpenAI,
  model: string,
  endpoint: { url: string; model: string },
) {
  const engine = new OpenAI({ baseURL: `${endpoint.url}/v1`, apiKey: "none" });
  async function ask(content: string, sampling: object) {
    const request = { messages: [user(content)], max_tokens: 16, ...sampling };
    const ours = await gateway.chat.completions.create({ ...request, model });
    const { choices, usage } = await engine.chat.completions.create({
      ...request,
      model: endpoint.model,
    });
    expect([ours.choices, ours.usage]).toEqual([choices, usage]);
    return { text: choices[0]?.message.content, tokens: usage?.prompt_tokens };
  }
  const long = await ask(
    `${DOOR}${FILLER.repeat(300)}\n\nWhat is the door code?`,
    { temperature: 0 },
  );
  expect(long.tokens).toBeGreaterThan(3300);
  expect(long.text).toContain("7421");
  expect(await ask("Tell me a story.", { seed: 1 })).not.toEqual(
    await ask("Tell me a story.", { seed: 2 }),
  );
}

async function expectRefusals(client: OpenAI, model: string) {
  for (const stream of [false, true]) {
    const messages = [user(FILLER.repeat(800))];
    await expect(
      client.chat.completions.create({ model, messages, stream }),
    ).rejects.toMatchObject({ status: 400, code: "context_length_exceeded" });
  }
  const request = { model, stream: true } as const;
  const format = { name: "bad", schema: { type: "no-such-type" } };
  const refusal = {
    status: 400,
    message: expect.stringMatching(/schema|grammar/i),
  };
  await expect(
    client.chat.completions.create({
      ...request,
      messages: [user("Hello")],
      response_format: { type: "json_schema", json_schema: format },
    }),
  ).rejects.toMatchObject(refusal);
  await expect(
    client.responses.create({
      ...request,
      input: "Hello",
      text: { format: { type: "json_schema", ...format } },
    }),
  ).rejects.toMatchObject(refusal);
}

/** The prompt fills the limit, and the header has the rest of what the old turns take. */
async function expectOldTurnsToBeCut(client: OpenAI, model: string) {
  const ask = (...earlier: OpenAI.ChatCompletionMessageParam[]) =>
    client.chat.completions
      .create({
        model,
        messages: [
          { role: "system", content: DOOR },
          ...earlier,
          user("What is the door code?"),
        ],
        reasoning_effort: "none",
      })
      .withResponse();
  const short = await ask();
  const long = await ask(user(FILLER.repeat(10)), {
    role: "assistant",
    content: "So it did.",
  });
  expect(short.response.headers.has("paddock-truncated")).toBe(false);
  const cut = Number(long.response.headers.get("paddock-truncated"));
  const [kept = 0, needed = 0] = [long, short].map(
    ({ data }) => data.usage?.prompt_tokens,
  );
  expect(kept).toBe(INPUT_TOKENS);
  // 110 tokens of filler, 4 of the reply, and 5 or 6 around each turn.
  expect(kept + cut - needed).toBe(125);
}

describe.skipIf(unavailable || !vllm)("the loop on a real vLLM", () => {
  process.stderr.write(
    `Modes left out: ${FASTEST.leftOut}fp8-block needs AMX, and a model whose sizes 128 divides.\n`,
  );

  test(`KServe's initializer fetches the weights (${FASTEST.mode}), five templates get 8 replies to each request, and apps get what vLLM gives`, async () => {
    const shared = {
      quantization: FASTEST.mode,
      serving: {
        tool_parser: "hermes",
        vllm_args: { "enforce-eager": true, dtype: FASTEST.dtype },
      },
    };
    const {
      world,
      pod,
      stress,
      report,
      openGateway,
      expectRevertToEndProcesses,
    } = await deploy(MODEL, "initializer", {
      chatml: {
        ...shared,
        formatter: "chatml",
        generation_params: {
          stopping_words: STOP_WORDS,
          max_input_tokens: INPUT_TOKENS,
          max_output_tokens: 6,
          temperature: 0.7,
          best_of: 8,
        },
        stress: { ...STRESS, load: { levels: [2], requests: 4 } },
        evaluation: { samples: 2 },
      },
      smollm2: {
        ...shared,
        generation_params: { max_output_tokens: 80 },
        stress: { ...STRESS, requests: 2 },
      },
    });
    expect(readdirSync(pod.modelFolder).toSorted()).toEqual(
      (await world.storedKeys()).map((key) => basename(key)).toSorted(),
    );
    expect(report).toMatch(
      /✅ Deployed[^]*3 of 3 requests answered[^]*135M parameters/,
    );
    expect(world.records()["v1"].weights.recipe.mode).toBe(FASTEST.mode);
    expect(stress.health.replies).toBe(8 * stress.health.requests);
    expect(stress.health.findings.map(({ kind = "" }) => kind)).not.toContain(
      "stop_ignored",
    );
    expect(stress.samples.map(({ reply = "" }) => reply).join("\n")).toMatch(
      /\b[a-z]{2,}\p{P}* [a-z]{2,}\b/iu,
    );
    expect(stress.sweep.levels).toMatchObject([
      { load: 1 },
      { load: 2, failed: 0 },
    ]);
    expect(world.records()["v2"].stress.tool_call).toEqual({
      parser: "hermes",
    });

    // Paddock's own requests are in the first reading, and a run's probes add nothing.
    const [{ endpoint, use }] = world.services();
    const [[process, work]] = Object.entries<number>(use.counters);
    expect(process).toMatch(/^\d{10}(\.\d+)? \d{10}(\.\d+)?$/);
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
    expect(world.services()[0].use).toEqual(use);

    const { url, client } = await openGateway();
    const model = "smollm2";
    await expectSameAsEngine(client, model, endpoint);
    await expectRefusals(client, model);
    await expectAppsToWork(url, model, join(BIN, "python"));
    await expectClientsToWork(url, "chatml", join(BIN, "python"));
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

  test("vLLM streams the weights (fp8) from the store, and a file's limits cut the prompt and the thinking", async () => {
    const model = "thinker";
    const { pod, report, openGateway, expectRevertToEndProcesses } =
      await deploy(thinkingModel(), "streamer", {
        [model]: {
          quantization: "fp8",
          thinking: true,
          generation_params: {
            temperature: 0,
            max_input_tokens: INPUT_TOKENS,
            max_thinking_tokens: 3,
            max_output_tokens: 2,
          },
          serving: { vllm_args: { "enforce-eager": true } },
          // The model never learned to think, and often ends its turn where the answer should begin.
          stress: { ...STRESS, limits: { max_broken_share: 1 } },
          evaluation: { samples: 2 },
        },
      });
    expect(existsSync(pod.modelFolder)).toBe(false);
    expect(report).toContain("fp8: 269 MB → 163 MB");

    const { client } = await openGateway();
    await expectOldTurnsToBeCut(client, model);
    const { choices, usage } = await client.chat.completions.create({
      model,
      messages: [user("Tell me about the sea.")],
      max_completion_tokens: 12,
    });
    expect(choices[0]?.message).toHaveProperty(
      "reasoning",
      expect.stringMatching(/\w/),
    );
    expect(choices[0]?.message.content ?? "").not.toContain("think>");
    // vLLM counts the closing mark against the budget.
    expect(usage?.completion_tokens_details?.reasoning_tokens).toBe(2);
    await expectRevertToEndProcesses();
  });
});
