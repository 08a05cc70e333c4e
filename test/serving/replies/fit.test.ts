import { sumBy } from "es-toolkit";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { type Json, fieldOf, listIn } from "#base/documents/parse-json.ts";
import { fit } from "#serving/replies/fit.ts";

const system = { role: "system", content: "Be brief." };
const user = (content: string) => ({ role: "user", content });
const assistant = (content: string) => ({ role: "assistant", content });
const HISTORY = [system, user("0123456789"), assistant("Yes."), user("Why?")];

/** A token for each character of the messages, and 100 for each tool. */
function count({ messages, tools }: Json) {
  const tokens = sumBy(
    listIn(messages),
    (one) => String(fieldOf(one, "content")).length,
  );
  return Promise.resolve(tokens + 100 * listIn(tools).length);
}

function fitChat(body: Json, limit: number, byMessage = false) {
  return fit("chat", body, { limit, byMessage }, count);
}

test.each([
  { limit: 27, byMessage: false, messages: HISTORY, cut: 0 },
  {
    limit: 24,
    byMessage: false,
    messages: HISTORY.with(1, user("3456789")),
    cut: 3,
  },
  { limit: 26, byMessage: true, messages: [system, user("Why?")], cut: 14 },
  { limit: 12, byMessage: true, messages: [system, user("hy?")], cut: 15 },
])(
  "a limit of $limit cuts $cut tokens, and keeps the system turn",
  async ({ limit, byMessage, messages, cut }) => {
    expect(
      await fitChat({ messages: HISTORY, seed: 7 }, limit, byMessage),
    ).toEqual({
      body: { messages, seed: 7 },
      cut,
    });
  },
);

test("a system turn that is too long by itself loses its end", async () => {
  const messages = [
    { role: "system", content: "Be brief. ".repeat(9) },
    user("Why?"),
  ];
  expect((await fitChat({ messages }, 22)).body).toEqual({
    messages: [{ role: "system", content: "Be brief. Be brief" }, user("Why?")],
  });
});

test("tools that leave no room are refused as too long", async () => {
  await expect(
    fitChat({ messages: HISTORY, tools: [{}] }, 50),
  ).rejects.toMatchObject({
    code: "context_length_exceeded",
    field: "messages",
  });
});

test.each([
  {
    api: "chat",
    bodyOf: (items: unknown[]) => ({ messages: [system, ...items] }),
    call: (id: string, text: string) => [
      { ...assistant(text), tool_calls: [{ id: `call-${id}` }] },
      { role: "tool", tool_call_id: `result-${id}`, content: "7" },
    ],
  },
  {
    api: "responses",
    bodyOf: (input: unknown[]) => ({ instructions: system.content, input }),
    call: (id: string, text: string) => [
      { type: "function_call", call_id: `call-${id}`, arguments: text },
      { type: "function_call_output", call_id: `result-${id}`, output: "7" },
    ],
  },
  {
    api: "messages",
    bodyOf: (messages: unknown[]) => ({ system: system.content, messages }),
    call: (id: string, text: string) => [
      {
        role: "assistant",
        content: [{ type: "tool_use", id: `call-${id}`, input: { text } }],
      },
      {
        role: "user",
        content: [{ type: "tool_result", tool_use_id: `result-${id}` }],
      },
    ],
  },
] as const)(
  "in $api, the system turn stays, and no tool's result is parted from its call",
  async ({ api, bodyOf, call }) => {
    const turn = fc.tuple(
      fc.constantFrom("user", "assistant", "call"),
      fc.nat(80),
    );
    let cuts = 0;
    await fc.assert(
      fc.asyncProperty(
        fc.array(turn, { maxLength: 8 }),
        fc.integer({ min: 20, max: 400 }),
        fc.boolean(),
        async (turns, limit, byMessage) => {
          const items = turns.flatMap(([role, length], index): object[] =>
            role === "call"
              ? call(String(index), "x".repeat(length))
              : [{ role, content: "x".repeat(length) }],
          );
          const { body, cut } = await fit(
            api,
            bodyOf([...items, user("Why?")]),
            { limit, byMessage },
            count,
          );
          const text = JSON.stringify(body);
          expect(text.match(/(?<=(?<!\\)"result-)\d/g)).toEqual(
            text.match(/(?<=(?<!\\)"call-)\d/g),
          );
          expect(text).toMatch(/"Be brief\.".*"Why\?"/);
          cuts += Math.sign(cut);
        },
      ),
      { seed: 1, numRuns: 400 },
    );
    expect(cuts).toBeGreaterThan(50);
  },
);
