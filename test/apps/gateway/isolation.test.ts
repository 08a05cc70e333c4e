// One model, one message or many versions must not starve the rest.

import { setTimeout as sleep } from "node:timers/promises";
import { range } from "es-toolkit";
import { expect, test } from "vitest";
import {
  ANT,
  CATERPILLAR,
  NAMES,
  PATIENTLY,
  arena,
} from "../../support/gateway.ts";
import { scratchFolder } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

test("a hung model holds no more than its share of the places", async () => {
  const { engine, start } = await arena();
  const gateway = await start({ settings: { max_concurrent: 8 } });
  engine.hung.add(ANT);
  for (const count of range(1, 5)) {
    void gateway.chat(ANT).catch(() => undefined);
    await expect.poll(() => engine.requests, PATIENTLY).toHaveLength(count);
  }
  const refused = await gateway.chat(ANT);
  expect([refused.status, refused.headers.get("retry-after")]).toEqual([
    503,
    "1",
  ]);
  expect((await gateway.chat(CATERPILLAR)).status).toBe(200);
  gateway.child.kill("SIGKILL");
});

test("a model that has failed is left out of battles", async () => {
  const { engine, route, publish, start } = await arena();
  await publish([...NAMES, "bee_v1"].map(route));
  const gateway = await start();
  engine.down.add(ANT);
  expect((await gateway.chat(ANT)).status).toBe(502);
  for (const _ of range(20)) {
    expect((await gateway.battle()).status).toBe(200);
  }
  expect(engine.requests.filter(({ model }) => model === ANT)).toHaveLength(1);
});

test("versions share a tokenizer by its content, and only max_tokenizers are held", async () => {
  const { route, publish, start } = await arena();
  const versions = [{}, {}, { addsBos: false }, { addsEos: true }].map(
    (options, index) => ({
      ...route(`model_v${index}`),
      weights: {
        url: writeTokenizer(scratchFolder(), options),
      },
    }),
  );
  await publish(versions);
  for (const [max_tokenizers, held] of [
    [8, 3],
    [2, 2],
  ]) {
    const gateway = await start({ settings: { max_tokenizers } });
    const counts = [];
    for (const { id } of versions) {
      counts.push((await gateway.chat(id)).body.prompt_tokens);
    }
    expect(counts).toEqual([47, 47, 46, 47]);
    expect((await gateway.call("/metrics")).text).toContain(
      `paddock_gateway_tokenizers ${held}\n`,
    );
  }
});

test("a message that is one long word is truncated like any other", async () => {
  const { engine, start } = await arena();
  const gateway = await start();
  const { body } = await gateway.chat(ANT, {
    messages: [{ role: "user", text: `${"a".repeat(250_000)}z` }],
  });
  expect(body.prompt_tokens).toBe(1024);
  expect(engine.prompts.at(-1)).toMatch(/aaaz\nBot:$/);
});

test("a battle streams at the pace of its slower reply", async () => {
  const { engine, start } = await arena();
  // Of equal length, since the rest of a longer reply is sent alone.
  engine.textOf = (model) => `${model.slice(0, 3)} says hello`;
  const { text } = await (
    await start()
  ).call("/battles?stream=true", { messages: [] });
  const events = text
    .trim()
    .split("\n\n")
    .map((line) => JSON.parse(line.slice("data: ".length)));
  const { result } = events.pop();
  for (const { reply_a, reply_b } of events) {
    expect(reply_a).toHaveLength(reply_b.length);
  }
  for (const side of ["reply_a", "reply_b"]) {
    expect(events.map((piece) => piece[side]).join("")).toBe(result[side]);
  }
});

test("a streamed battle may outlast the timeout while its words keep coming", async () => {
  const { engine, start } = await arena();
  engine.textOf = () => " word".repeat(25);
  Object.defineProperty(engine, "midway", { get: () => sleep(100) });
  const { call } = await start({ settings: { timeout_s: 4 } });
  const { text } = await call("/battles?stream=true", { messages: [] });
  expect(text).toContain('{"result"');
  expect(engine.requests).toHaveLength(2);
});

test("a chat template that never ends fails alone, and its tokenizer's thread lives on", async () => {
  const { engine, route, publish, start } = await arena();
  const chat_template =
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
  const endless = {
    ...route("endless_v1"),
    // Only for transformers does the gateway render a template, to count its tokens.
    endpoint: { url: engine.url, engine: "transformers" } as const,
    formatter: { preset: "chat_template", truncate_by_message: false } as const,
    weights: {
      url: writeTokenizer(scratchFolder(), { config: { chat_template } }),
    },
  };
  await publish([route(ANT), endless]);
  const { chat } = await start();
  const [failed, healthy] = await Promise.all([chat("endless_v1"), chat(ANT)]);
  expect([failed.status, healthy.status]).toEqual([422, 200]);
  expect(failed.text).toContain("timed out");
});

test("a large body that is deeply nested is answered", async () => {
  const { call } = await (await arena()).start();
  const nested = "[".repeat(50_000) + "]".repeat(50_000);
  const body = `{"model": "${ANT}", "messages": [{"role": "user", "content": "Hi", "annotations": ${nested}}]}`;
  expect((await call("/v1/chat/completions", body)).status).toBe(200);
});
