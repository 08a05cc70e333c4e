import { describe, expect, test } from "vitest";
import {
  CHAT_TEMPLATE,
  type ChatBehaviour,
  chatEngine,
  tokensOf,
} from "../../support/chat-engine.ts";
import { stressServer } from "../../support/stress.ts";

const OWN_SET = "stress: {requests: 2, load: none, conversations: set}\n";
const MESSAGES = [
  { role: "system", content: "Answer in French." },
  { role: "user", content: "Hello" },
  { role: "assistant", content: "Bonjour" },
  { role: "user", content: "Who are you?" },
];

async function stress(
  lines: string,
  behaviour?: ChatBehaviour,
  flags = ["--json"],
) {
  const { chats, handle } = chatEngine(behaviour);
  const files = {
    set: JSON.stringify({ messages: MESSAGES }),
    "model/chat_template.jinja": CHAT_TEMPLATE,
    "model/generation_config.json":
      '{"temperature": 0.6, "repetition_penalty": 1.1}',
  };
  return { ...(await stressServer(lines, handle, { files, flags })), chats };
}

test("the engine gets a chat, with the system message as it is and the model's sampling", async () => {
  const { status, json, chats } = await stress(OWN_SET);
  expect(chats.at(-1)).toEqual({
    model: "served",
    messages: MESSAGES,
    n: 1,
    max_tokens: 128,
    temperature: 0.6,
    top_p: 1,
    min_p: 0,
    top_k: 0,
    presence_penalty: 0,
    frequency_penalty: 0,
    repetition_penalty: 1.1,
    cache_salt: expect.any(String),
    stream: true,
    stream_options: { include_usage: true },
  });
  expect(status).toBe(0);
  expect(json).toMatchObject({
    workload: { max_input_tokens: "none", max_output_tokens: 128 },
    samples: [{ reply: "Well met." }, { reply: "Well met." }],
    notes: [expect.stringContaining("were ended at 128 tokens")],
  });
});

test("the file's limits take the place of that bound and its note", async () => {
  const { json, chats } = await stress(
    `${OWN_SET}max_input_tokens: 30\nmax_output_tokens: 500\nformatter: {truncate_by_message: true}`,
  );
  expect(chats.at(-1)).toMatchObject({
    messages: [MESSAGES[0], MESSAGES[3]],
    max_tokens: 500,
  });
  expect(json.notes).toEqual([]);
});

test("the turns alternate if the template refuses a system turn", async () => {
  const { status, chats } = await stress(OWN_SET, {
    refuses: ({ messages }) => messages[0]?.role === "system",
  });
  expect([status, chats.at(-1)?.messages]).toEqual([
    0,
    [
      { role: "user", content: "Answer in French.\n\nHello" },
      ...MESSAGES.slice(2),
    ],
  ]);
});

test("the shipped conversations that a small context cannot hold are left out", async () => {
  const refused: unknown[] = [];
  const { status } = await stress("stress: {requests: 4, load: none}", {
    context: 2048,
    refuses: (chat) => tokensOf(chat) > 2048 && refused.push(chat) > 0,
  });
  expect([status, refused]).toEqual([0, []]);
});

describe("the forced tool call", () => {
  const FILE = `${OWN_SET}serving: {tool_parser: hermes}`;
  const calling = (name: string, text: string) => ({
    content: null,
    tool_calls: [{ function: { name, arguments: text } }],
  });
  const answering = (message: object): ChatBehaviour => ({
    reply: ({ tools }) => (tools ? message : { content: "Well met." }),
  });

  test("is made once, and passes the gate", async () => {
    const { status, json, chats } = await stress(
      FILE,
      answering(calling("report", '{"ready": false}')),
    );
    expect(chats.filter(({ tools }) => tools)).toMatchObject([
      { tool_choice: { function: { name: "report" } }, max_tokens: 128 },
    ]);
    expect([status, json.tool_call]).toEqual([0, { parser: "hermes" }]);
    expect(json.notes).toContain(
      "A forced tool call worked, with the parser hermes.",
    );
  });

  test.each<[string, ChatBehaviour]>([
    ["comes as text", answering({ content: "<tool_call>" })],
    ["has another name", answering(calling("other", '{"ready": true}'))],
    ["breaks its schema", answering(calling("report", '{"ready": "yes"}'))],
    ["is refused", { refuses: ({ tools }) => tools !== undefined }],
  ])("fails the gate if it %s", async (_, behaviour) => {
    expect(await stress(FILE, behaviour, [])).toMatchObject({
      status: 1,
      stdout: expect.stringMatching(
        /^## ❌ Failed[^]*A forced tool call failed with the parser hermes[^]*Set serving\.tool_parser/,
      ),
    });
  });
});
