import { execFile } from "node:child_process";
import { promisify } from "node:util";
import OpenAI from "openai";
import { expect } from "vitest";
import { TOKEN } from "./gateway.ts";

/** OpenAI's clients for Node and Python get the same greedy reply from a real engine, whole and in pieces. */
export async function expectClientsToWork(
  gateway: string,
  model: string,
  python: string,
) {
  const baseURL = `${gateway}/v1`;
  const client = new OpenAI({ baseURL, apiKey: TOKEN, maxRetries: 0 });
  const request = {
    model,
    messages: [{ role: "user" as const, content: "Tell me about the sea." }],
    temperature: 0,
    max_completion_tokens: 6,
  };
  const { choices, usage } = await client.chat.completions.create(request);
  const whole = choices[0]?.message.content;
  expect(whole).toMatch(/[a-z]{2,} [a-z]{2,}/i);
  expect(choices[0]?.finish_reason).toBe(
    usage?.completion_tokens === 6 ? "length" : "stop",
  );
  const streamed = await client.chat.completions
    .stream({ ...request, stream_options: { include_usage: true } })
    .finalChatCompletion();
  expect(streamed).toMatchObject({
    choices: [{ message: { content: whole } }],
    usage,
  });

  const script = ["test/support/openai_client.py", baseURL, TOKEN, model];
  const seen = JSON.parse((await promisify(execFile)(python, script)).stdout);
  expect(seen.models).toContain(model);
  expect(seen.models).toEqual(
    (await client.models.list()).data.map(({ id }) => id),
  );
  expect([seen.whole, seen.pieces.join("")]).toEqual([whole, whole]);
  expect(seen.pieces.length).toBeGreaterThan(2);
  return client;
}
