// OpenAI's routes for a version with five templates, through OpenAI's own client.

import OpenAI from "openai";
import { expect, test } from "vitest";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { rewardModelSchema } from "#spec/settings/reward-schema.ts";
import {
  ANT,
  CATERPILLAR,
  PATIENTLY,
  TOKEN,
  arena,
  nameFor,
} from "../../support/gateway.ts";

const messages = [{ role: "user" as const, content: "Hello" }];
const model = "support";

/** The name support means ANT. */
async function setUp(change: (engine: string) => Partial<Route> = () => ({})) {
  const world = await arena();
  const ant = {
    ...world.route(ANT),
    context_tokens: 2048,
    ...change(world.engine.url),
  };
  await world.publish(
    [ant, world.route(CATERPILLAR)],
    [],
    [nameFor(model, ANT)],
  );
  const gateway = await world.start();
  const client = new OpenAI({
    baseURL: `${gateway.url}/v1`,
    apiKey: TOKEN,
    maxRetries: 0,
  });
  return {
    ...world,
    gateway,
    client,
    chat: client.chat.completions,
    sent: () => world.engine.requests.at(-1),
  };
}

test("lists names and ids, and answers with the submission's defaults, one candidate and no salt", async () => {
  const { client, chat, sent } = await setUp();
  expect((await client.models.list()).data.map(({ id }) => id)).toEqual([
    model,
    ANT,
    CATERPILLAR,
  ]);
  expect(await client.models.retrieve(model)).toMatchObject({
    id: model,
    root: ANT,
  });
  expect(await chat.create({ model, messages })).toMatchObject({
    object: "chat.completion",
    model: ANT,
    choices: [
      {
        index: 0,
        finish_reason: "stop",
        message: { role: "assistant", content: "ant_v1 says 0" },
      },
    ],
    usage: { prompt_tokens: 10, completion_tokens: 3, total_tokens: 13 },
  });
  expect(sent()).toMatchObject({ n: 1, max_tokens: 64, stop: ["\n"] });
  expect(sent()).not.toHaveProperty("cache_salt");
  expect(
    (await chat.create({ model: `The ${CATERPILLAR}`, messages })).model,
  ).toBe(CATERPILLAR);
});

test("a request's parameters override the defaults, and its messages go through the formatter", async () => {
  const { chat, sent } = await setUp();
  const { choices } = await chat.create({
    model,
    messages: [
      { role: "system", content: "Be kind." },
      { role: "developer", content: [{ type: "text", text: "Be brief." }] },
      { role: "user", name: "Ada", content: [{ type: "text", text: "Hello" }] },
    ],
    max_completion_tokens: 7,
    temperature: 0.2,
    stop: "END",
    seed: 5,
    n: 2,
  });
  expect(choices.map(({ message }) => message.content)).toEqual([
    "ant_v1 says 0",
    "ant_v1 says 1",
  ]);
  expect(sent()).toMatchObject({
    prompt: expect.stringMatching(
      /^Bot's Persona: Be kind\.\nBe brief\.\n[^]*Ada: Hello\nBot:$/,
    ),
    max_tokens: 7,
    temperature: 0.2,
    stop: ["END"],
    seed: 5,
  });
});

test("completes texts without the formatter, truncates them, and passes token ids on", async () => {
  const { client, engine, sent } = await setUp();
  const { choices, usage } = await client.completions.create({
    model,
    prompt: ["Once", `${"a ".repeat(2000)}end`],
  });
  expect([choices.map(({ index }) => index), usage?.total_tokens]).toEqual([
    [0, 1],
    16,
  ]);
  expect(
    engine.prompts.map(({ length }) => length).toSorted((a, b) => a - b),
  ).toEqual([4, 1023]);
  await client.completions.create({
    model,
    prompt: [[1, 2, 3]],
    echo: true,
    logprobs: 1,
    max_tokens: 0,
  });
  expect(sent()).toMatchObject({
    prompt: [[1, 2, 3]],
    echo: true,
    logprobs: 1,
    max_tokens: 0,
  });
});

test("words go out as the engine makes them, and a client that leaves cancels its request", async () => {
  const { chat, engine } = await setUp();
  const release = engine.hold("midway");
  for await (const { choices } of await chat.create({
    model,
    messages,
    stream: true,
  })) {
    expect(choices[0]?.delta).toEqual({ role: "assistant", content: ANT });
    break;
  }
  await expect.poll(() => engine.cancelled, PATIENTLY).toBe(1);
  release();
  const stream = chat.stream({
    model,
    messages,
    stream_options: { include_usage: true },
  });
  const whole = await stream.finalChatCompletion();
  expect(whole).toMatchObject({
    choices: [{ finish_reason: "stop", message: { content: "ant_v1 says 0" } }],
    usage: { total_tokens: 13 },
  });

  engine.hung.add(ANT);
  const leaving = new AbortController();
  const history = [...messages, ...whole.choices.map(({ message }) => message)];
  const open = chat
    .create({ model, messages: history }, { signal: leaving.signal })
    .catch(() => "left");
  await expect.poll(() => engine.requests, PATIENTLY).toHaveLength(3);
  leaving.abort();
  expect(await open).toBe("left");
  await expect.poll(() => engine.cancelled, PATIENTLY).toBe(2);
});

test("a reply that a reward model picks comes whole", async () => {
  const { chat } = await setUp((url) => ({
    reward: rewardModelSchema.parse(url),
  }));
  const pieces = [];
  for await (const { choices } of await chat.create({
    model,
    messages,
    stream: true,
  })) {
    pieces.push(choices[0]?.delta.content);
  }
  expect(pieces).toEqual(["ant_v1 says 2", ""]);
});

test("thinking comes apart from the answer, streamed or not", async () => {
  const { chat, engine } = await setUp(() => ({ thinking: true }));
  engine.textOf = () => "Two and two.\n</think>\n\nIt is four.\nUser: And";
  expect(await chat.create({ model, messages })).toMatchObject({
    choices: [
      { message: { reasoning: "Two and two.\n", content: "It is four." } },
    ],
  });
  expect(engine.requests).toMatchObject([
    { prompt: expect.stringMatching(/<think>\n$/), max_tokens: 1104 },
  ]);
  expect(engine.requests[0]).not.toHaveProperty("stop");
  const deltas = [];
  for await (const { choices } of await chat.create({
    model,
    messages,
    stream: true,
  })) {
    deltas.push(choices[0]?.delta);
  }
  expect(deltas.slice(2, 4)).toEqual([
    { reasoning: " two.\n" },
    { content: "It" },
  ]);
});

test("a parameter that cannot be honoured is a 400 that names it", async () => {
  const { gateway, engine } = await setUp();
  const image = [
    {
      role: "user",
      content: [{ type: "image_url", image_url: { url: "data:," } }],
    },
  ];
  const cases: [string, object][] = [
    ["tools", { tools: [{ type: "function", function: { name: "f" } }] }],
    ["response_format", { response_format: { type: "json_object" } }],
    ["logprobs", { logprobs: true }],
    ["reasoning_effort", { reasoning_effort: "high" }],
    ["temperature", { temperature: 3 }],
    ["best_of", { best_of: 4 }],
    ["max_tokens", { max_tokens: 5, max_completion_tokens: 6 }],
    ["messages[0].content", { messages: image }],
    ["messages[0].role", { messages: [{ role: "tool", content: "" }] }],
    ["n", { n: 65 }],
    ["audio", { audio: { voice: "alloy" } }],
  ];
  for (const [param, fields] of cases) {
    expect(
      await gateway.call("/v1/chat/completions", {
        model,
        messages,
        ...fields,
      }),
    ).toMatchObject({
      status: 400,
      body: {
        error: {
          param,
          type: "invalid_request_error",
          message: expect.stringContaining(param),
        },
      },
    });
  }
  expect(engine.requests).toEqual([]);
});

test("a refusal names the formatter that would take the request", async () => {
  const { gateway } = await setUp();
  const fix = "set formatter: chat_template";
  for (const [path, fields] of [
    ["/v1/chat/completions", { messages, logprobs: true }],
    ["/v1/chat/completions", { messages: [{ role: "tool", content: "4" }] }],
    ["/v1/responses", { input: "Hello" }],
    ["/v1/messages", { messages, max_tokens: 5 }],
  ] as const) {
    const { status, body } = await gateway.call(path, { model, ...fields });
    expect([status, body.error.message]).toEqual([
      400,
      expect.stringContaining(fix),
    ]);
  }
});

test("fields that ask for nothing change nothing", async () => {
  const { gateway, engine } = await setUp();
  const history = (fields: object) => [
    ...messages,
    { role: "assistant", content: "Good day.", ...fields },
    ...messages,
  ];
  await gateway.call("/v1/chat/completions", { model, messages: history({}) });
  const { status } = await gateway.call("/v1/chat/completions", {
    model,
    messages: history({
      tool_calls: null,
      reasoning_content: "A greeting.",
      provider_specific_fields: { reasoning: "" },
    }),
    reasoning_effort: null,
    tools: [],
    tool_choice: "auto",
    modalities: ["text"],
    response_format: { type: "text" },
    logprobs: false,
    store: true,
    metadata: { team: "support" },
    tomorrows_field: {},
  });
  expect(status).toBe(200);
  expect(engine.requests[1]).toEqual(engine.requests[0]);
});

test("a pasted header's chat gives the engine the request that it always has", async () => {
  const { chat, sent } = await setUp();
  await chat.create({ model, messages });
  expect(sent()).toEqual({
    model: ANT,
    prompt: "Bot's Persona: \n####\n\n<START>\nUser: Hello\nBot:",
    add_special_tokens: true,
    n: 1,
    max_tokens: 64,
    temperature: 1,
    top_p: 1,
    min_p: 0,
    top_k: 40,
    presence_penalty: 0,
    frequency_penalty: 0,
    stop: ["\n"],
    skip_special_tokens: false,
  });
});

test("a cut prompt has a header that says by how much, and without max_input_tokens nothing is cut", async () => {
  const { gateway, engine, route, publish } = await setUp();
  const content = "a".repeat(3000);
  const ask = (id: string, text: string) =>
    gateway.call("/v1/chat/completions", {
      model: id,
      messages: [{ role: "user", content: text }],
    });
  expect(
    (await ask(model, "Hello")).headers.get("paddock-truncated"),
  ).toBeNull();
  const spaced = "a ".repeat(1500);
  // The templates and the BOS take 42 tokens.
  expect((await ask(model, spaced)).headers.get("paddock-truncated")).toBe(
    String(3000 + 42 - 1024),
  );

  const {
    max_input_tokens: _,
    max_output_tokens: __,
    ...generation_params
  } = route(ANT).generation_params;
  await publish([
    { ...route("whole_v1"), generation_params, context_tokens: 4096 },
  ]);
  await expect.poll(gateway.models, PATIENTLY).toEqual(["whole_v1"]);
  expect(
    (await ask("whole_v1", content)).headers.get("paddock-truncated"),
  ).toBeNull();
  expect(engine.requests.at(-1)).toMatchObject({
    prompt: expect.stringContaining(content),
    max_tokens: 4096,
  });
});

test("a reply keeps its indent, and loses the space or the line break after the name", async () => {
  const { chat, engine } = await setUp();
  for (const [text, reply] of [
    [" Hello there ", "Hello there"],
    ["\n    return total\n    # done", "    return total\n    # done"],
  ] as const) {
    engine.textOf = () => text;
    expect(
      (await chat.create({ model, messages })).choices[0]?.message.content,
    ).toBe(reply);
    expect(await chat.stream({ model, messages }).finalContent()).toBe(reply);
  }
});

test("errors are OpenAI's, in a stream too", async () => {
  const { chat, client, engine } = await setUp();
  const notFound = { status: 404, code: "model_not_found" };
  await expect(
    chat.create({ model: "nobody", messages, stream: true }),
  ).rejects.toMatchObject(notFound);
  await expect(client.models.retrieve("nobody")).rejects.toMatchObject(
    notFound,
  );
  await expect(
    client.withOptions({ apiKey: "wrong" }).models.list(),
  ).rejects.toMatchObject({
    status: 401,
    code: "invalid_api_key",
  });
  const release = engine.hold("midway");
  const stream = chat.stream({ model, messages }).on("content", () => {
    engine.down.add(ANT);
    release();
  });
  await expect(stream.finalContent()).rejects.toThrow("ant_v1 did not answer");
  await expect(chat.create({ model, messages })).rejects.toMatchObject({
    status: 502,
    type: "server_error",
  });
});

test("a name follows its file, even before the next poll, and answers 503 while it has no version", async () => {
  const { engine, route, publish, start } = await setUp();
  const { call, chat } = await start({ settings: { poll_s: 3600 } });
  await publish([route("ant_v2")], [], [nameFor(model, "ant_v2")]);
  engine.down.add(ANT);
  expect((await chat(model)).body.model).toBe("ant_v2");

  await publish([], [], [{ name: model, id: "", members: [] }]);
  engine.down.add("ant_v2");
  const { status, headers } = await call("/v1/chat/completions", {
    model,
    messages,
  });
  expect([status, headers.get("retry-after")]).toEqual([503, "5"]);
});

test("a model_name that two versions have is refused with their ids", async () => {
  const { chat } = await setUp(() => ({ name: `The ${CATERPILLAR}` }));
  await expect(
    chat.create({ model: `The ${CATERPILLAR}`, messages }),
  ).rejects.toThrow(/ant_v1.*caterpillar_v12.*Use one/);
});
