import { readFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { text as readBody } from "node:stream/consumers";
import { mean } from "es-toolkit";
import { expect, test } from "vitest";
import { percentilesOf } from "#base/statistics.ts";
import { sendJson, serve } from "../../support/http.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { stressServer } from "../../support/stress.ts";

/** A busy machine may slow a request, and so prolong the warm-up. */
const isWarmUp = (body: Record<string, unknown>) =>
  String(body["prompt"]).includes("WARM");
const SET = Array.from({ length: 31 }, (_, index) =>
  JSON.stringify({
    messages: [{ role: "user", text: index === 0 ? "WARM" : `${index}` }],
  }),
).join("\n");

function answer(response: ServerResponse, text = " Well met.") {
  sendJson(response, {
    choices: [{ text }],
    usage: { prompt_tokens: 100, completion_tokens: 7 },
  });
}

/** `respond` gets the index of the request, or -1 in the warm-up of a submission that uses the file `set`. */
async function stress(
  file: string,
  respond: (response: ServerResponse, index: number) => void = (response) =>
    answer(response),
  files: Record<string, string> = {},
) {
  const bodies: Record<string, unknown>[] = [];
  let [open, mostOpen] = [0, 0];
  const result = await stressServer(
    file,
    async (request, response) => {
      if (request.url === "/v1/models") {
        return sendJson(response, { data: [{ id: "served-name" }] });
      }
      mostOpen = Math.max(mostOpen, (open += 1));
      const body = JSON.parse(await readBody(request));
      bodies.push(body);
      open -= 1;
      return respond(
        response,
        isWarmUp(body) ? -1 : bodies.filter((one) => !isWarmUp(one)).length - 1,
      );
    },
    { files: { set: SET, ...files } },
  );
  return { ...result, bodies, mostOpen };
}

test("percentiles and the mean match Chaiverse's published rounds", () => {
  for (const round of JSON.parse(
    readFileSync("test/cases/stress-rounds.json", "utf8"),
  ).rounds) {
    const expected = Object.entries<number>(round.percentiles).map(
      ([key, value]) => [key, expect.closeTo(value, 8)],
    );
    expect(percentilesOf(round.latencies_s)).toEqual(
      Object.fromEntries(expected),
    );
    expect(mean(round.latencies_s)).toBeCloseTo(round.mean_s, 8);
  }
});

test("a clean server gets a warm-up and 30 different requests, one at a time", async () => {
  const { status, json, bodies, mostOpen } = await stress(
    "max_input_tokens: 8000\nstress: {load: none}",
  );
  expect(status).toBe(0);
  expect(json).toMatchObject({
    passed: true,
    rounds: [
      { requests: 30, failed: 0, prompt_tokens: 100, completion_tokens: 7 },
    ],
  });
  expect(json.rounds[0].latencies_s).toHaveLength(30);
  expect(json.rounds[0].percentiles).toEqual(
    percentilesOf(json.rounds[0].latencies_s),
  );
  expect(new Set(bodies.slice(-30).map((body) => body["prompt"])).size).toBe(
    30,
  );
  expect(new Set(bodies.map((body) => body["cache_salt"])).size).toBe(
    json.warm_up.requests + 30,
  );
  expect(
    Math.max(
      ...bodies.map((body) => Buffer.byteLength(String(body["prompt"])) + 1),
    ),
  ).toBe(8000);
  expect(mostOpen).toBe(1);
});

test("requests carry the submission's formatter and every parameter", async () => {
  const { bodies } = await stress(`stress: {requests: 1, load: none}
formatter: {memory_template: "<s>{memory}", response_template: "GO"}
generation_params: {temperature: 0.5, top_p: 0.9, min_p: 0.1, top_k: 7, presence_penalty: 1, frequency_penalty: -1, stopping_words: [a, b], max_output_tokens: 9, best_of: 4}`);
  expect(bodies.at(-1)).toEqual({
    model: "served-name",
    prompt: expect.stringMatching(/^<s>[^]+GO$/),
    add_special_tokens: false,
    skip_special_tokens: false,
    n: 4,
    max_tokens: 9,
    temperature: 0.5,
    top_p: 0.9,
    min_p: 0.1,
    top_k: 7,
    presence_penalty: 1,
    frequency_penalty: -1,
    stop: ["a", "b"],
    cache_salt: expect.any(String),
    stream: true,
    stream_options: { include_usage: true },
  });
});

test("a header pasted from Chaiverse sends the request that release 0.1.0 sent", async () => {
  const header = readFileSync("test/cases/pasted-from-chaiverse.yaml", "utf8");
  const set = JSON.stringify({
    bot_name: "Mira",
    memory: "A guide.",
    prompt: "A cave.",
    messages: [
      { role: "user", text: "Far too long. ".repeat(120) },
      { role: "bot", text: "Watch your step." },
      { role: "user", text: "Is it deep?" },
    ],
  });
  const { bodies } = await stress(
    `${header.replace(/^model_repo: .*\n/m, "")}stress: {requests: 1, conversations: set, load: none}`,
    undefined,
    { set },
  );
  expect(bodies.at(-1)).toEqual({
    model: "served-name",
    prompt:
      "[gMASK]<sop><|system|>Mira's persona: A guide.<|assistant|>Watch your step.<|user|>Is it deep?<|assistant|></think>",
    add_special_tokens: true,
    n: 8,
    max_tokens: 80,
    temperature: 1,
    top_p: 0.95,
    min_p: 0,
    top_k: 60,
    presence_penalty: 0,
    frequency_penalty: 0,
    stop: ["<|user|>", "<|assistant|>", "####", "<|im_end|>", "</s>"],
    skip_special_tokens: false,
    cache_salt: expect.any(String),
    stream: true,
    stream_options: { include_usage: true },
  });
});

test("greedy sampling asks for one candidate, which is all that vLLM allows", async () => {
  const { bodies } = await stress(
    "stress: {requests: 1, load: none}\ngeneration_params: {temperature: 0, best_of: 8}",
  );
  expect(bodies.at(-1)).toMatchObject({ n: 1, add_special_tokens: true });
});

test("a failure in the warm-up does not count", async () => {
  const { json } = await stress(
    "stress: {requests: 2, conversations: set, load: none}",
    (response, index) => (index < 0 ? response.destroy() : answer(response)),
  );
  expect(json).toMatchObject({
    passed: true,
    warm_up: { failed: 3, settled: false },
    rounds: [{ failed: 0 }],
  });
});

test("a round with a time-out is repeated once, and both are reported", async () => {
  const { status, json } = await stress(
    "stress: {requests: 4, timeout_s: 2, conversations: set, load: none}",
    (response, index) => (index === 1 ? response.write("{") : answer(response)),
  );
  expect(status).toBe(0);
  expect(json).toMatchObject({
    passed: true,
    rounds: [
      {
        requests: 4,
        failed: 1,
        errors: [{ message: "no reply within 2 s", count: 1 }],
      },
      { requests: 4, failed: 0 },
    ],
  });
  expect(json.rounds[0].latencies_s[1]).toBeGreaterThan(1.9);
});

test("every kind of failure counts, and a second failed round fails the check", async () => {
  const behaviours = [
    (response: ServerResponse) => response.writeHead(500).end("boom"),
    (response: ServerResponse) => response.end("<html>"),
    (response: ServerResponse) => sendJson(response, { choices: [] }),
    (response: ServerResponse) =>
      sendJson(response, { error: { message: "inside a 200" } }),
    (response: ServerResponse) => response.destroy(),
    answer,
  ];
  const { status, json, bodies } = await stress(
    "stress: {requests: 6, conversations: set, load: none}",
    (response, index) => behaviours.at(index % 6)?.(response),
  );
  expect(status).toBe(1);
  expect(json).toMatchObject({
    passed: false,
    rounds: [{ failed: 5 }, { failed: 5 }],
  });
  expect(bodies).toHaveLength(json.warm_up.requests + 12);
  expect(json.rounds[1].errors.map(({ kind = "" }) => kind)).toEqual([
    "status",
    "malformed",
    "malformed",
    "malformed",
    "connection",
  ]);
});

test("the reward model picks the sample, and its absence or outage is reported", async () => {
  const asked: unknown[] = [];
  const url = await serve(async (request, response) => {
    asked.push({ url: request.url, ...JSON.parse(await readBody(request)) });
    sendJson(response, {
      data: [
        { index: 1, probs: [-1] },
        { index: 0, probs: [-3] },
      ],
    });
  });
  const run = (reward: string) =>
    stress(
      "best_of: 2\nmax_output_tokens: 64\nstress: {requests: 1, conversations: set, load: none}",
      (response) =>
        sendJson(response, {
          choices: [{ text: " First." }, { text: " Second." }],
        }),
      {
        "paddock.yaml":
          reward &&
          `reward_models: {default: {url: "${reward}", formatter: {response_template: "GO"}}}`,
      },
    );
  const [picked, down, none] = await Promise.all(
    [url, "http://127.0.0.1:1", ""].map(run),
  );
  expect(picked?.json).toMatchObject({
    samples: [{ reply: "Second." }],
    notes: [],
  });
  expect(asked).toEqual([
    {
      url: "/classify",
      input: [
        expect.stringMatching(/User: \d+\nGO First\.$/),
        expect.any(String),
      ],
      use_activation: false,
      truncate_prompt_tokens: 512,
      truncation_side: "left",
    },
  ]);
  expect(down?.json).toMatchObject({
    passed: true,
    samples: [{ reply: "First." }],
    notes: [expect.stringContaining("cannot be reached")],
  });
  expect(none?.json.notes).toEqual([
    expect.stringContaining("has no reward model default"),
  ]);
});

test("an unreachable server is a platform error", async () => {
  const file = writeFile(scratchFolder(), "a.yaml", "model_repo: Org/Model");
  expect(
    await paddock(["stress", file, "--url", "http://127.0.0.1:1"]),
  ).toMatchObject({
    status: 3,
    stderr: expect.stringContaining("No server answers"),
  });
});
