// A key for each app: what it opens, its limits, its cache and its metrics.

import { hash } from "node:crypto";
import { json } from "node:stream/consumers";
import { range, uniq } from "es-toolkit";
import OpenAI, { RateLimitError } from "openai";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { LEADERBOARD_KEY } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { readSetup } from "#spec/settings/read-settings.ts";
import {
  type GatewayOptions,
  HELLO,
  OWN_TEMPLATE,
  PATIENTLY,
  TOKEN,
  arena,
  leaderboardOf,
  metricIn,
  nameFor,
} from "../../support/gateway.ts";
import { sendJson, serve } from "../../support/http.ts";
import { paddock } from "../../support/paddock.ts";

const FILES = {
  support: "ant_v1",
  "team/a": "bee_v1",
  "team/b/c": "cow_v1",
  private: "dog_v1",
};
const messages = [{ role: "user" as const, content: "Hello" }];
const usage = { prompt_tokens: 30, completion_tokens: 10 };
const as = (key: string) => ({ authorization: key && `Bearer ${key}` });
const keyOf = (value: string, fields = {}) => ({
  sha256: hash("sha256", value),
  ...fields,
});

async function withKeys(keys: object, options: Partial<GatewayOptions> = {}) {
  const asked = [];
  const url = await serve(async (request, response) => {
    const body = await json(request);
    asked.push(body);
    const choices = [
      { index: 0, delta: { content: "Hi" }, finish_reason: "stop" },
    ];
    if (body.model === "dog_v1" && body.user) {
      return sendJson(
        response,
        { error: { message: "It broke.", code: 500 } },
        500,
      );
    }
    if (!body.stream) {
      return sendJson(response, { model: body.model, choices, usage });
    }
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.write(`data: ${JSON.stringify({ choices })}\n\n`);
    const last = body.stream_options?.include_usage
      ? `data: ${JSON.stringify({ choices: [], usage })}\n\n`
      : "";
    return body.user === "stays" || response.end(`${last}data: [DONE]\n\n`);
  });
  const { store, route, publish, start } = await arena();
  const routes = Object.values(FILES).map((id) => ({
    ...route(id),
    ...OWN_TEMPLATE,
    endpoint: { url, engine: "vllm" as const, model: id },
  }));
  const members = [{ id: "dog_v1", weight: 1 }];
  const blend = { id: "blend-0123abcd_v1", name: "mix", members };
  const names = [
    ...Object.entries(FILES).map(([name, id]) => nameFor(name, id)),
    { ...blend, name: "team/mix" },
  ];
  const idle = [
    { id: "elk_v1", name: "asleep", since: "2026-01-01T00:00:00Z" },
  ];
  const setKeys = (next: object) =>
    publish(routes, [blend], names, { keys: next, idle });
  await setKeys(keys);
  await store.write(
    LEADERBOARD_KEY,
    leaderboardOf(
      Object.values(FILES).map((submission_id) => ({ submission_id })),
      "dog_v1",
    ),
  );
  const gateway = await start(options);
  const ask = (key: string, model = "support", fields = {}) =>
    gateway.call(
      "/v1/chat/completions",
      { model, messages, ...fields },
      as(key),
    );
  const metric = async (name: string, ...labels: string[]) =>
    metricIn(
      (await gateway.call("/metrics")).text,
      `paddock_gateway_${name}`,
      ...labels,
    );
  return { ...gateway, store, asked, ask, metric, setKeys };
}

test("paddock key prints a key that its lines open, until they are removed", async () => {
  const { stdout } = await paddock(["key", "support-app"]);
  const [key = ""] = /paddock_\w+/.exec(stdout) ?? [];
  const lines = stdout.slice(stdout.indexOf("gateway:"));
  expect(lines).not.toContain(key);
  const { ask, setKeys, output, store } = await withKeys({});
  expect((await ask(key)).body.error.code).toBe("invalid_api_key");
  await setKeys(parse(lines).gateway.keys);
  await expect
    .poll(async () => (await ask(key, "team/b/c")).status, PATIENTLY)
    .toBe(200);
  await setKeys({});
  await expect.poll(async () => (await ask(key)).status, PATIENTLY).toBe(401);
  const stored = await Promise.all(
    (await store.list("")).map((one) => store.read(one.key)),
  );
  expect([output.stdout, output.stderr, ...stored].join()).not.toMatch(
    new RegExp(`${key}|${TOKEN}`),
  );

  const mistaken = readSetup(`gateway: {keys: {app: {sha256: ${key}}}}`);
  expect(mistaken.errors).not.toEqual([]);
  expect(
    JSON.stringify(mistaken),
    "a key in place of its hash is not quoted",
  ).not.toContain(key);
  const other = JSON.parse((await paddock(["key", "a", "--json"])).stdout);
  expect(other).toEqual({ key: other.key, ...keyOf(other.key) });
});

test("a key opens only its own models, in every route", async () => {
  const { ask, call, store, metric } = await withKeys({
    app: keyOf("app", { models: ["support", "team/*"] }),
    none: keyOf("none", { models: [] }),
  });
  const statuses = (key: string, models: string[]) =>
    Promise.all(models.map(async (model) => (await ask(key, model)).status));
  const open = ["support", "ant_v1", "The ant_v1", "team/b/c", "team/mix"];
  expect(uniq(await statuses("app", open))).toEqual([200]);
  expect(uniq(await statuses("none", open))).toEqual([404]);
  expect(
    uniq(
      await statuses("app", [
        "private",
        "dog_v1",
        "The dog_v1",
        "asleep",
        "elk_v1",
      ]),
    ),
  ).toEqual([404]);
  expect(
    (await store.list("arena/wake/")).map(({ key }) => key).join(),
  ).not.toContain("elk");
  for (const path of ["/v1/models", "/models", "/leaderboard"]) {
    const { text } = await call(path, undefined, as("app"));
    expect(text).toContain("bee_v1");
    expect(text).not.toMatch(/dog_v1|private|elk/);
  }
  expect((await call("/v1/models/dog_v1", undefined, as("app"))).status).toBe(
    404,
  );
  expect((await call("/models/private/chat", HELLO, as("app"))).status).toBe(
    404,
  );
  expect((await call("/battles", HELLO, as("none"))).status).toBe(503);

  const named = await metric("model_requests_total", "_v1");
  for (const _ of range(12)) {
    const { id } = (await call("/battles", HELLO, as("app"))).body;
    const vote = await call(
      `/battles/${id}/vote`,
      { winner: "tie" },
      as("app"),
    );
    expect([vote.status, vote.text.includes("dog_v1")]).toEqual([200, false]);
  }
  expect(
    await metric("model_requests_total", "_v1"),
    "a battle names no version",
  ).toBe(named);
  expect(await metric("input_tokens_total", 'version=""', 'key="app"')).toBe(
    12 * 2 * 30,
  );
});

test("on loopback without a token, calls need a key, and the metrics need none", async () => {
  const { ask, call } = await withKeys(
    { app: keyOf("app") },
    { env: { PADDOCK_GATEWAY_TOKEN: "" } },
  );
  expect((await ask("")).status).toBe(401);
  const headers = { authorization: "", "x-api-key": "app" };
  expect((await call("/v1/models", undefined, headers)).status).toBe(200);
  expect((await call("/metrics", undefined, as("app"))).status).toBe(401);
  expect((await call("/metrics", undefined, as(""))).status).toBe(200);
});

test("each key has its own limits, which a new routing does not refill", async () => {
  const keys = {
    slow: keyOf("slow", { requests_per_minute: 2 }),
    terse: keyOf("terse", { tokens_per_minute: 60 }),
  };
  const { ask, url, setKeys, metric } = await withKeys(keys);
  expect(
    (await ask("slow")).headers.get("x-ratelimit-remaining-requests"),
  ).toBe("1");
  await ask("slow");
  await setKeys({ ...keys, late: keyOf("late") });
  await expect
    .poll(async () => (await ask("late")).status, PATIENTLY)
    .toBe(200);
  const client = new OpenAI({
    baseURL: `${url}/v1`,
    apiKey: "slow",
    maxRetries: 0,
  });
  const refusal = await client.chat.completions
    .create({ model: "support", messages })
    .catch((error) => error);
  expect(refusal).toBeInstanceOf(RateLimitError);
  expect(refusal).toMatchObject({
    code: "rate_limit_exceeded",
    type: "requests",
  });
  expect(Number(refusal.headers.get("retry-after"))).toBeGreaterThan(0);
  expect(
    await metric("model_requests_total", 'key="slow"', 'status="429"'),
  ).toBe(1);

  await ask("terse", "support", { stream: true });
  expect((await ask("terse")).status).toBe(200);
  const { status, body, headers } = await ask("terse");
  expect([
    status,
    body.error.type,
    headers.get("x-ratelimit-limit-tokens"),
  ]).toEqual([429, "tokens", "60"]);
});

test("the limit for an address holds the page and failed sign-ins, and no app", async () => {
  const { ask, call } = await withKeys(
    { app: keyOf("app") },
    { settings: { requests_per_minute: undefined } },
  );
  const last = async (send) => {
    for (const _ of range(600)) {
      await send();
    }
    return (await send()).status;
  };
  expect(await last(() => ask("wrong"))).toBe(429);
  expect(await last(() => call("/models"))).toBe(429);
  expect(await last(() => call("/v1/models"))).toBe(200);
  expect((await ask("app")).status).toBe(200);
});

test("no key can reach another's prefix cache", async () => {
  const { ask, call, asked } = await withKeys({ a: keyOf("a"), b: keyOf("b") });
  await ask("a");
  await call("/models/support/chat", HELLO, as("a"));
  await ask("b");
  await ask("b", "support", { cache_salt: asked[0].cache_salt });
  await ask(TOKEN);
  const [first, ...others] = asked.map(({ cache_salt }) => cache_salt);
  expect(others[0]).toBe(first);
  expect(uniq(others)).toHaveLength(4);
});

test("a stream's tokens are counted, without an event that the client did not ask for", async () => {
  const { ask, metric, url } = await withKeys({ app: keyOf("app") });
  const labels = ['name="support",version="ant_v1",key="app"'];
  expect((await ask("app", "ant_v1", { stream: true })).text).not.toContain(
    "usage",
  );
  const stream_options = { include_usage: true };
  expect(
    (await ask("app", "support", { stream: true, stream_options })).text,
  ).toContain("usage");
  await ask("app");
  const counts = () =>
    Promise.all(
      [
        "input_tokens_total",
        "output_tokens_total",
        "first_token_seconds_count",
        "open_requests",
      ].map((name) => metric(name, ...labels)),
    );
  expect(await counts()).toEqual([90, 30, 2, 0]);

  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "app" });
  const stream = await client.chat.completions.create({
    model: "support",
    messages,
    stream: true,
    user: "stays",
  });
  expect(await counts()).toEqual([90, 30, 2, 1]);
  stream.controller.abort();
  await expect
    .poll(counts, PATIENTLY)
    .toEqual([expect.toSatisfy((count) => count > 90), 31, 3, 0]);
});

test("the gateway notes a version that fails most of its requests, and its recovery", async () => {
  const { ask, store } = await withKeys({});
  const failing = async () => {
    const [{ key }] = await store.list("arena/wake/use/");
    return JSON.parse((await store.read(key)) ?? "").failing;
  };
  for (const [fields, ids] of [
    [{ user: "breaks" }, ["dog_v1"]],
    [{}, []],
  ]) {
    for (const _ of range(6)) {
      await ask(TOKEN, "private", fields);
    }
    await expect.poll(failing, PATIENTLY).toEqual(ids);
  }
});

test("a seed keeps all of its 64 bits", async () => {
  const { call, asked } = await withKeys({});
  const body = `{"model": "support", "messages": [], "seed": 9223372036854775807}`;
  await call("/v1/chat/completions", body);
  expect(asked[0].seed).toBe("9223372036854775807");
});
