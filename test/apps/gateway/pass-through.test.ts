// The routes under /v1 for a version with the model's own template.

import { once } from "node:events";
import { type IncomingMessage, type ServerResponse, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { rewardModelSchema } from "#spec/settings/reward-schema.ts";
import {
  type GatewayOptions,
  OWN_TEMPLATE,
  PATIENTLY,
  TOKEN,
  arena,
  nameFor,
} from "../../support/gateway.ts";
import { sendJson } from "../../support/http.ts";

const ID = "ant_v1";
const SERVICE = "ant-0123abcd";
const CHAT = "/v1/chat/completions";
const model = "support";
const messages = [{ role: "user" as const, content: "Hello" }];
const tools = [{ type: "function", function: { name: "look_up" } }];
const SAMPLING = {
  temperature: 0.6,
  top_p: 0.9,
  min_p: 0,
  top_k: 20,
  presence_penalty: 0,
  frequency_penalty: 0,
};
const THINKS = {
  reads_tools: true,
  thinks: "on_request",
  opens_thinking: false,
} as const;
const REQUESTS = [
  [CHAT, { messages }],
  ["/v1/completions", { prompt: "Once" }],
  ["/v1/responses", { input: "Hello" }],
  ["/v1/messages", { messages, max_tokens: 9 }],
] as const;

type Change = Partial<Omit<Route, "generation_params">> & {
  params?: Partial<Route["generation_params"]>;
};

async function setUp(
  { params, ...change }: Change = {},
  settings: GatewayOptions["settings"] = {},
) {
  const { engine, route, publish, start } = await arena();
  const version: Route = {
    ...route(ID),
    ...OWN_TEMPLATE,
    endpoint: { url: engine.url, engine: "vllm", model: SERVICE },
    generation_params: { ...OWN_TEMPLATE.generation_params, ...params },
    ...change,
    ...(change.reward && { reward: rewardModelSchema.parse(engine.url) }),
  };
  await publish([version], [], [nameFor(model, ID)]);
  const gateway = await start({ settings });
  const { chat } = new OpenAI({
    baseURL: `${gateway.url}/v1`,
    apiKey: TOKEN,
    maxRetries: 0,
  });
  return {
    engine,
    gateway,
    chat: chat.completions,
    ask: (fields: object, path: string = CHAT) =>
      gateway.call(path, { model, ...fields }),
    sent: () => engine.requests.at(-1),
  };
}

function events(response: ServerResponse) {
  return response.writeHead(200, {
    "content-type": "text/event-stream; charset=utf-8",
  });
}

describe("a request", () => {
  test("changes only in the model's name and in the defaults that it leaves out", async () => {
    const { ask, sent, engine, gateway } = await setUp({
      weights: { url: "/no/tokenizer/is/needed" },
    });
    const fields = {
      messages: [
        { role: "system", content: "Be brief." },
        {
          role: "user",
          name: "Ada",
          content: [
            {
              type: "image_url",
              image_url: { url: "data:image/png;base64,AA==" },
            },
          ],
        },
        {
          role: "assistant",
          content: null,
          tool_calls: [
            { id: "1", function: { name: "look_up", arguments: "{}" } },
          ],
        },
        { role: "tool", tool_call_id: "1", content: "4" },
      ],
      tools,
      response_format: { type: "json_object" },
      logprobs: true,
      temperature: 0,
      tomorrows_field: { a: [1] },
    };
    expect((await ask({ ...fields, top_p: null })).body.model).toBe(ID);
    expect(sent()).toEqual({ ...SAMPLING, ...fields, model: SERVICE });

    for (const [path, body] of [
      ...REQUESTS,
      ["/v1/messages/count_tokens", { messages }] as const,
    ]) {
      expect((await ask(body, path)).body.model).toBe(ID);
      expect([engine.paths.at(-1), sent()]).toMatchObject([
        path,
        { ...SAMPLING, ...body, model: SERVICE },
      ]);
    }
    expect((await gateway.call("/metrics")).text).toContain(
      "paddock_gateway_tokenizers 0\n",
    );
  });

  test("may use the rest of the context, on every route", async () => {
    const { ask, sent } = await setUp();
    await ask({ prompt: "Once" }, "/v1/completions");
    expect(sent()).toMatchObject({ max_tokens: 2048 });
    await ask({ messages, max_tokens: 32_000 }, "/v1/messages");
    expect(sent()).toMatchObject({ max_tokens: 2048 });
  });

  test("gets the file's length and stop words under each API's names, but no stop word that would cut JSON or a call", async () => {
    const stopping_words = ["\n", "<|im_end|>"];
    const { ask, sent } = await setUp({
      params: { max_output_tokens: 40, stopping_words },
    });
    await ask({ input: "Hello" }, "/v1/responses");
    expect(sent()).toMatchObject({
      max_output_tokens: 40,
      stop: stopping_words,
    });
    await ask({ messages, max_tokens: 9 }, "/v1/messages");
    expect(sent()).toMatchObject({
      max_tokens: 9,
      stop_sequences: stopping_words,
    });
    await ask({ messages, max_completion_tokens: 7, stop: "END" });
    expect(sent()).toMatchObject({
      stop: ["END", "<|im_end|>"],
      skip_special_tokens: false,
    });
    expect(sent()).not.toHaveProperty("max_tokens");
    for (const [path, fields] of [
      [CHAT, { messages, tools }],
      [CHAT, { messages, response_format: { type: "json_object" } }],
      [
        "/v1/responses",
        { input: "Hello", text: { format: { type: "json_schema" } } },
      ],
    ] as const) {
      await ask(fields, path);
      expect(sent()).toMatchObject({ stop: ["<|im_end|>"] });
    }
  });

  test("loses vLLM's internal fields and an empty list of tools, and may not ask for many replies", async () => {
    const { ask, sent } = await setUp();
    await ask({
      messages,
      tools: [],
      tool_choice: "auto",
      priority: -9,
      use_beam_search: true,
      prompt_logprobs: 20,
      vllm_xargs: { a: 1 },
      kv_transfer_params: { remote_host: "127.0.0.1" },
      ec_transfer_params: {},
    });
    expect(sent()).toEqual({ ...SAMPLING, messages, model: SERVICE });
    expect((await ask({ messages, n: 65 })).body.error.param).toBe("n");
    expect(
      (await ask({ prompt: ["a", "b"], n: 33 }, "/v1/completions")).body.error
        .param,
    ).toBe("prompt");
  });

  test("never has a pod fetch an address, though a tool's arguments may hold one", async () => {
    const { ask, engine } = await setUp();
    const url = `${engine.url}/picture.png`;
    const image = { type: "image", source: { type: "url", url } };
    const turn = (part: object) => [{ role: "user", content: [part] }];
    for (const [path, fields] of [
      [CHAT, { messages: turn({ type: "image_url", image_url: { url } }) }],
      [CHAT, { messages: turn({ image_url: url }) }],
      [CHAT, { messages: turn({ type: "audio_url", audio_url: { url } }) }],
      [
        CHAT,
        {
          messages: turn({
            type: "video_url",
            video_url: { url: "file:///film.mp4" },
          }),
        },
      ],
      [
        "/v1/responses",
        { input: turn({ type: "input_image", image_url: url }) },
      ],
      [
        "/v1/responses",
        {
          input: [
            { type: "function_call_output", output: [{ image_url: url }] },
          ],
        },
      ],
      ["/v1/messages", { messages: turn(image) }],
      [
        "/v1/messages/count_tokens",
        { messages: turn({ type: "tool_result", content: [image] }) },
      ],
    ] as const) {
      const { status, text } = await ask(fields, path);
      expect([status, text]).toEqual([
        400,
        expect.stringContaining("data: URL"),
      ]);
    }
    expect(engine.requests).toEqual([]);
    const call = turn({ type: "tool_use", input: { image_url: url } });
    expect((await ask({ messages: call }, "/v1/messages")).status).toBe(200);
  });

  test("has half a character replaced, and keeps whole ones and backslashes", async () => {
    const { ask, sent } = await setUp();
    await ask({
      messages: [{ role: "user", content: `🍵 \\ud83c ${"🍵".slice(0, 1)}` }],
    });
    expect(sent()).toMatchObject({
      messages: [{ content: "🍵 \\ud83c \uFFFD" }],
    });
  });

  test("takes the token as x-api-key too", async () => {
    const { gateway } = await setUp();
    const statusWith = async (key: string) =>
      (
        await gateway.call(
          "/v1/messages",
          { model, messages },
          { authorization: "", "x-api-key": key },
        )
      ).status;
    expect([await statusWith(TOKEN), await statusWith("another")]).toEqual([
      200, 401,
    ]);
  });
});

describe("tools", () => {
  test("are refused where the service has no parser, with the fix", async () => {
    const { ask, engine } = await setUp({ tool_parser: undefined });
    for (const [path, body] of [REQUESTS[0], REQUESTS[2], REQUESTS[3]]) {
      expect((await ask({ ...body, tools }, path)).body.error).toMatchObject({
        param: "tools",
        message: expect.stringContaining("serving.tool_parser"),
      });
    }
    expect(engine.requests).toEqual([]);
    expect((await ask({ messages, tools, tool_choice: "none" })).status).toBe(
      200,
    );
  });

  test("are refused where the template ignores them, unless the call is forced", async () => {
    const { ask } = await setUp({
      template: { ...OWN_TEMPLATE.template, reads_tools: false },
    });
    const statuses = [];
    for (const tool_choice of [
      undefined,
      "auto",
      { type: "auto" },
      "required",
      { type: "function" },
      { type: "any" },
    ]) {
      statuses.push((await ask({ messages, tools, tool_choice })).status);
    }
    expect(statuses).toEqual([400, 400, 400, 200, 200, 200]);
  });

  test("are refused where a reward model picks, until the request asks for no pick", async () => {
    const { ask, chat } = await setUp({
      params: { best_of: 3 },
      reward: rewardModelSchema.parse("http://127.0.0.1"),
    });
    expect((await chat.create({ model, messages })).choices).toMatchObject([
      { message: { content: `${SERVICE} says 2` } },
    ]);
    expect((await ask({ messages, tools })).text).toContain("best_of: 1");
    expect((await ask({ messages, tools, best_of: 1 })).status).toBe(200);
  });
});

describe("thinking", () => {
  test("is off until the request turns it on, in any API's words", async () => {
    const { ask, sent } = await setUp({
      template: THINKS,
      reasoning_parser: "qwen3",
    });
    for (const [path, fields, isOn] of [
      [CHAT, { messages }, false],
      [CHAT, { messages, reasoning_effort: "none" }, false],
      [CHAT, { messages, reasoning_effort: "low" }, true],
      [
        CHAT,
        { messages, chat_template_kwargs: { enable_thinking: true } },
        true,
      ],
      [
        "/v1/responses",
        { input: "Hello", reasoning: { effort: "high" } },
        true,
      ],
      ["/v1/messages", { messages, thinking: { type: "enabled" } }, true],
    ] as const) {
      await ask(fields, path);
      expect(sent()).toMatchObject({
        chat_template_kwargs: { enable_thinking: isOn, thinking: isOn },
      });
    }
  });

  test("gets max_thinking_tokens as its budget in one request, and at most half of a request's length", async () => {
    const params = { max_thinking_tokens: 100, max_output_tokens: 50 };
    const { ask, engine } = await setUp({
      template: THINKS,
      reasoning_parser: "qwen3",
      thinking: true,
      params,
    });
    await ask({ messages });
    await ask({ messages, max_tokens: 60 });
    expect(engine.requests).toMatchObject([
      { thinking_token_budget: 100, max_tokens: 166 },
      { thinking_token_budget: 30, max_tokens: 60 },
    ]);
  });

  test("is never the answer where the service has no parser", async () => {
    const { ask, chat, engine, gateway } = await setUp({
      template: THINKS,
      thinking: true,
    });
    engine.textOf = () => "<think>\nTwo and two.\n</think>\n\n  It is four.";
    const message = { reasoning: "\nTwo and two.\n", content: "  It is four." };
    expect((await chat.create({ model, messages })).choices).toMatchObject([
      { message },
    ]);
    expect(await chat.stream({ model, messages }).finalContent()).toBe(
      message.content,
    );
    expect((await gateway.chat(model)).body.reply).toBe(message.content);
    expect((await ask({ input: "Hello" }, "/v1/responses")).text).toContain(
      "serving.reasoning_parser",
    );

    engine.textOf = () => "<think>\nThis is cut o";
    expect((await gateway.chat(model)).body.reply).toBe("");
  });
});

describe("max_input_tokens", () => {
  test("drops the oldest exchanges on every route, keeps the system turn, and says how much went", async () => {
    const formatter = {
      preset: "chat_template",
      truncate_by_message: true,
    } as const;
    const { ask, sent } = await setUp({
      formatter,
      params: { max_input_tokens: 30 },
    });
    const system = { role: "system", content: "Be brief." };
    const old = [
      { role: "user", content: "a".repeat(39) },
      { role: "assistant", content: "b".repeat(9) },
    ];
    for (const [path, fields, kept] of [
      [
        CHAT,
        { messages: [system, ...old, ...messages] },
        { messages: [system, ...messages] },
      ],
      [
        "/v1/responses",
        { instructions: "Be brief.", input: [...old, ...messages] },
        { instructions: "Be brief.", input: messages },
      ],
      [
        "/v1/messages",
        { system: "Be brief.", messages: [...old, ...messages] },
        { system: "Be brief.", messages },
      ],
    ] as const) {
      expect((await ask(fields, path)).headers.get("paddock-truncated")).toBe(
        "50",
      );
      expect(sent()).toMatchObject(kept);
    }
    expect(
      (await ask({ messages })).headers.get("paddock-truncated"),
    ).toBeNull();
  });
});

describe("an answer", () => {
  test("keeps its bytes, however the engine's writes cut them, and names the version", async () => {
    const { ask, engine } = await setUp();
    const text =
      `data: {"model":"${SERVICE}","delta":"    thé 🍵 \\"model\\":\\"${SERVICE}\\""}\n\n`.repeat(
        2,
      );
    engine.answer = async (response) => {
      events(response);
      const bytes = Buffer.from(text);
      for (let start = 0; start < bytes.length; start += 7) {
        response.write(bytes.subarray(start, start + 7));
        await sleep(1);
      }
      response.end();
    };
    expect((await ask({ messages, stream: true })).text).toBe(
      text.replaceAll(`{"model":"${SERVICE}"`, `{"model":"${ID}"`),
    );

    const choices = Array.from({ length: 100_000 }, (_, index) => ({
      index,
      text: "é",
    }));
    engine.answer = (response) =>
      sendJson(response, { choices, model: SERVICE });
    expect((await ask({ messages })).text).toBe(
      JSON.stringify({ choices, model: ID }),
    );
  });

  test("that refuses the request has OpenAI's status and code, also from inside a 200", async () => {
    const { ask, engine } = await setUp();
    const error = {
      message: "This model's maximum context length is 2048 tokens.",
      param: "input_tokens",
      code: 400,
    };
    const expected = {
      status: 400,
      body: {
        error: {
          type: "invalid_request_error",
          code: "context_length_exceeded",
        },
      },
    };
    engine.answer = (response) => sendJson(response, { error }, 400);
    for (const [path, body] of REQUESTS) {
      expect(await ask(body, path)).toMatchObject(expected);
    }
    expect((await ask({ messages }, "/v1/messages")).body.type).toBe("error");
    engine.answer = (response) =>
      events(response).end(
        `data: {"error": ${JSON.stringify(error)}}\n\ndata: [DONE]\n\n`,
      );
    expect(await ask({ messages, stream: true })).toMatchObject(expected);
  });

  test("that breaks off over a bad schema is a 400 that says so", async () => {
    const { ask, engine } = await setUp();
    engine.answer = (response, { stream }) =>
      stream
        ? events(response).write(
            'event: response.created\ndata: {"type":"response.created"}\n\n',
            () => response.destroy(),
          )
        : sendJson(response, { error: { message: "Grammar error" } }, 400);
    const text = { format: { type: "json_schema" } };
    expect(
      await ask({ input: "Hello", stream: true, text }, "/v1/responses"),
    ).toMatchObject({
      status: 400,
      text: expect.stringContaining("Grammar error"),
    });
  });

  test("that the engine aborts or breaks off is an error, and names no address", async () => {
    const { ask, chat, engine } = await setUp();
    engine.answer = (response) =>
      sendJson(response, { choices: [{ finish_reason: "abort" }] });
    const { status, text } = await ask({ messages });
    expect([status, text.includes("127.0.0.1")]).toEqual([502, false]);

    engine.answer = undefined;
    const release = engine.hold("midway");
    const stream = chat.stream({ model, messages }).on("content", () => {
      engine.down.add(SERVICE);
      release();
    });
    await expect(stream.finalContent()).rejects.toThrow(
      "ant_v1 did not answer",
    );
  });

  test("is cancelled in the engine when its client leaves, or its time is up", async () => {
    const { ask, chat, engine } = await setUp({}, { timeout_s: 2 });
    engine.hold("midway");
    for await (const { choices } of await chat.create({
      model,
      messages,
      stream: true,
    })) {
      expect(choices[0]?.delta.content).toBe(SERVICE);
      break;
    }
    await expect.poll(() => engine.cancelled, PATIENTLY).toBe(1);
    engine.hung.add(SERVICE);
    expect((await ask({ messages })).status).toBe(504);
    await expect.poll(() => engine.cancelled, PATIENTLY).toBe(2);
  });

  test.each([
    ["that is passed on", {}],
    ["that the gateway writes", { template: THINKS, thinking: true }],
  ])("%s is read no faster than its client reads", async (_, change) => {
    const { gateway, engine } = await setUp(change);
    const piece = `data: ${JSON.stringify({ choices: [{ index: 0, delta: { content: "word ".repeat(2000) } }] })}\n\n`;
    const most = 100 * 2 ** 20;
    let written = 0;
    engine.answer = async (response) => {
      events(response);
      for (; written < most && !response.destroyed; written += piece.length) {
        if (!response.write(piece)) {
          await once(response, "drain");
        }
      }
    };
    const headers = {
      authorization: `Bearer ${TOKEN}`,
      "content-type": "application/json",
    };
    const call = request(gateway.url + CHAT, { method: "POST", headers });
    call.end(JSON.stringify({ model, messages, stream: true }));
    const [response]: IncomingMessage[] = await once(call, "response");
    let stalled;
    do {
      stalled = written;
      await sleep(1000);
    } while (stalled !== written);
    expect(stalled).toBeLessThan(most / 2);
    response?.resume();
    await expect.poll(() => written, PATIENTLY).toBeGreaterThan(stalled);
    call.destroy();
  });
});

describe("bodies", () => {
  const ofSize = (bytes: number) => ({
    messages: [{ role: "user", content: "a".repeat(bytes) }],
  });

  test("may have 16 MiB, 500,000 values and 1,000 fields", async () => {
    const { ask } = await setUp();
    expect((await ask(ofSize(2 ** 24 - 100))).status).toBe(200);
    expect((await ask(ofSize(2 ** 24))).status).toBe(413);
    expect((await ask({ messages, padding: ",".repeat(600_000) })).status).toBe(
      200,
    );
    expect(
      (
        await ask({
          messages,
          padding: Array.from({ length: 500_000 }, () => 0),
        })
      ).status,
    ).toBe(413);
    const fields = Object.fromEntries(
      Array.from({ length: 1000 }, (_, n) => [`field${n}`, 0]),
    );
    expect((await ask({ messages, ...fields })).status).toBe(413);
  });

  test("that are large leave room for small ones, and give their room back", async () => {
    const { ask, engine } = await setUp({}, { max_bodies_mib: 32 });
    const large = ofSize(12 * 2 ** 20);
    const release = engine.hold();
    const first = ask(large);
    await expect.poll(() => engine.requests.length, PATIENTLY).toBe(1);
    const refused = await ask(large);
    expect([refused.status, refused.headers.get("retry-after")]).toEqual([
      503,
      "1",
    ]);
    const small = ask({ messages });
    await expect.poll(() => engine.requests.length, PATIENTLY).toBe(2);
    release();
    expect([
      (await first).status,
      (await small).status,
      (await ask(large)).status,
    ]).toEqual([200, 200, 200]);
  });

  test("that nest too deeply to be sent on are refused", async () => {
    const { gateway } = await setUp();
    const nested = "[".repeat(50_000) + "]".repeat(50_000);
    expect(
      (await gateway.call(CHAT, `{"model": "${model}", "messages": ${nested}}`))
        .status,
    ).toBe(400);
  });
});
