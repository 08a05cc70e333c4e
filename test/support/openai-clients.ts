import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { pick } from "es-toolkit";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";
import { assert, expect } from "vitest";
import * as z from "zod";
import { TOKEN } from "./gateway.ts";

const SEA = "Tell me about the sea.";
const WORDS = /[a-z]{2,} [a-z]{2,}/i;

async function runPython(python: string, ...args: string[]) {
  const script = ["test/support/openai_client.py", TOKEN, ...args];
  return JSON.parse((await promisify(execFile)(python, script)).stdout);
}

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
    messages: [{ role: "user" as const, content: SEA }],
    temperature: 0,
    max_completion_tokens: 6,
  };
  const { choices, usage } = await client.chat.completions.create(request);
  const whole = choices[0]?.message.content;
  expect(whole).toMatch(WORDS);
  expect(choices[0]?.finish_reason).toBe(
    usage?.completion_tokens === 6 ? "length" : "stop",
  );
  const streamed = await client.chat.completions
    .stream({ ...request, stream_options: { include_usage: true } })
    .finalChatCompletion();
  expect(streamed).toMatchObject({
    choices: [{ message: { content: whole } }],
    usage: usage && pick(usage, ["prompt_tokens", "completion_tokens"]),
  });

  const seen = await runPython(python, baseURL, model, "chat");
  expect(seen.models).toContain(model);
  expect(seen.models).toEqual(
    (await client.models.list()).data.map(({ id }) => id),
  );
  expect([seen.whole, seen.pieces.join("")]).toEqual([whole, whole]);
  expect(seen.pieces.length).toBeGreaterThan(2);
}

/** Both clients, with their default options, get JSON, a tool call and Responses from vLLM. */
export async function expectAppsToWork(
  gateway: string,
  model: string,
  python: string,
) {
  const baseURL = `${gateway}/v1`;
  const { chat, responses } = new OpenAI({ baseURL, apiKey: TOKEN });
  const lamp = z.object({ on: z.boolean() });
  const question = { role: "user" as const, content: "Switch the lamp on." };
  const greedy = { model, temperature: 0 };
  const parsed = await chat.completions.parse({
    ...greedy,
    messages: [question],
    response_format: zodResponseFormat(lamp, "lamp"),
  });
  const called = await chat.completions.parse({
    ...greedy,
    messages: [question],
    tools: [zodFunction({ name: "lamp", parameters: lamp })],
    tool_choice: { type: "function", function: { name: "lamp" } },
  });
  const turn = called.choices[0]?.message;
  const call = turn?.tool_calls?.[0];
  assert(turn && call, "The reply has no call.");
  const after = await chat.completions.create({
    ...greedy,
    messages: [
      question,
      turn,
      { role: "tool", tool_call_id: call.id, content: "The lamp is on." },
    ],
    max_completion_tokens: 6,
  });
  const request = { ...greedy, input: SEA, max_output_tokens: 6 };
  const whole = await responses.create(request);
  const pieces: string[] = [];
  const streamed = await responses
    .stream(request)
    .on("response.output_text.delta", ({ delta }) => pieces.push(delta))
    .finalResponse();

  const seen = {
    parsed: parsed.choices[0]?.message.parsed,
    call: [call.function.name, call.function.parsed_arguments],
    after: after.choices[0]?.message.content,
    whole: whole.output_text,
    streamed: pieces.join(""),
  };
  const expected = {
    parsed: { on: expect.any(Boolean) },
    call: ["lamp", { on: expect.any(Boolean) }],
    after: expect.stringMatching(WORDS),
    whole: expect.stringMatching(WORDS),
    streamed: whole.output_text,
  };
  expect(seen).toEqual(expected);
  expect(await runPython(python, baseURL, model, "app")).toEqual(expected);

  // OpenAI's Agents SDK fails on a stream whose usage holds anything but numbers.
  const { input_tokens_details, output_tokens_details } = streamed.usage ?? {};
  const details = { ...input_tokens_details, ...output_tokens_details };
  expect(new Set(Object.values(details).map((one) => typeof one))).toEqual(
    new Set(["number"]),
  );
}
