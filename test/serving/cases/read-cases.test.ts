import { expect, test } from "vitest";
import { casesIn, doublings, jsonLines } from "../../support/cases.ts";

const system = { role: "system", content: "Route it." };
const user = { role: "user", content: 'Tea, "cold"\n\nAgain' };
const GOOD = { input: "Hi", target: "Hello" };

test.each([
  ["a case", [{ input: [system, user], target: "3" }]],
  [
    "a system column",
    [{ system: system.content, input: user.content, target: 3, source: "web" }],
  ],
  ["OpenAI's Evals", [{ input: [system, user], ideal: "3" }]],
  [
    "a fine-tuning row",
    [
      {
        messages: [
          system,
          user,
          { role: "assistant", content: "3", weight: 1 },
        ],
      },
    ],
  ],
  [
    "Alpaca",
    [
      {
        system: system.content,
        instruction: 'Tea, "cold"',
        input: "Again",
        output: "3",
      },
    ],
  ],
  [
    "Alpaca without an input",
    [
      {
        system: system.content,
        instruction: user.content,
        input: "",
        output: "3",
      },
    ],
  ],
  [
    "ShareGPT",
    [
      {
        conversations: [
          { from: "system", value: system.content },
          { from: "human", value: user.content },
          { from: "gpt", value: "3" },
        ],
      },
    ],
  ],
  ["a prompt and a completion", [{ prompt: [system, user], completion: "3" }]],
  [
    "Dolly, capitalized",
    [
      {
        System_prompt: system.content,
        Instruction: 'Tea, "cold"',
        Context: "Again",
        Response: "3",
      },
    ],
  ],
  [
    "a log with its gold answers",
    [{ input: [system, user], output: "old", expected: "<think>Hm.</think>3" }],
  ],
  ["CSV", 'system,input,target\nRoute it.,"Tea, ""cold""\n\nAgain",3\n'],
  [
    "a spreadsheet's CSV",
    '\uFEFFMy cases;;\r\nSystem; Input;Target;\r\n;;;\r\nRoute it.;"Tea, ""cold""\r\n\r\nAgain";3;\r\n',
  ],
  [
    "Alpaca as CSV",
    'system,instruction,input,output\nRoute it.,"Tea, ""cold""",Again,3',
  ],
])("reads %s", async (_, content) => {
  const cases = await casesIn(
    content,
    typeof content === "string" ? "a.csv" : "a.jsonl",
  );
  expect(
    cases.map(({ request, checks }) => [
      request,
      checks.map(({ expects }) => expects),
    ]),
  ).toEqual([[{ messages: [system, user] }, ["3"]]]);
});

test("keeps a cell's indent, unless the header has a space after its commas too", async () => {
  const inputOf = async (header: string) =>
    (await casesIn(`${header}\nyes, pass`, "a.csv"))[0]?.request.messages[0]
      ?.content;
  expect([
    await inputOf("target,input"),
    await inputOf("target, input"),
  ]).toEqual([" pass", "pass"]);
});

test("ties a tool's result to its call, and wraps bare functions", async () => {
  const call = { name: "weather", arguments: { city: "Oslo" } };
  const turns = [
    ["human", "Rain?"],
    ["function_call", JSON.stringify(call)],
    ["observation", "wet"],
    ["gpt", "Yes"],
  ];
  const [one] = await casesIn([
    {
      conversations: turns.map(([from, value]) => ({ from, value })),
      tools: '[{"name": "weather"}]',
    },
  ]);
  expect(one?.request).toEqual({
    messages: [
      { role: "user", content: "Rain?" },
      {
        role: "assistant",
        tool_calls: [
          {
            id: "call00001",
            type: "function",
            function: { ...call, arguments: '{"city":"Oslo"}' },
          },
        ],
      },
      { role: "tool", content: "wet", tool_call_id: "call00001" },
    ],
    tools: [{ type: "function", function: { name: "weather" } }],
  });
});

test("a case's key depends on its request alone, and one without an id is named by its line", async () => {
  const cases = await casesIn(
    'id,input,target,required,assert\n7,"a\nb",x,TRUE,\n\n,"a\nb",,0,"{""type"": ""is-json""}"\n,c,x,,\n',
    "a.csv",
  );
  expect(
    cases.map(({ id, isRequired, key }) => [
      id,
      isRequired,
      key === cases[0]?.key,
    ]),
  ).toEqual([
    ["7", true, true],
    ["line 5", false, true],
    ["line 7", false, false],
  ]);
});

const checking = (check: object) => ({ input: "Hi", assert: [check] });

test.each([
  [{ input: "Hi" }, "neither a target nor an assert"],
  [{ input: "Hi", target: " " }, "neither a target nor an assert"],
  [{ question: "Hi", target: "a" }, "it has no input"],
  [{ ...GOOD, asserts: [] }, "write assert"],
  [{ ...GOOD, requierd: true }, "write required"],
  [{ ...GOOD, sytem: "Be kind." }, "write system"],
  [{ ...GOOD, context: "A policy." }, "would not be sent"],
  [{ ...GOOD, input: JSON.stringify([user]) }, "messages within a text"],
  [{ ...GOOD, target: 2 ** 60 }, "put it in quotes"],
  [
    { ...GOOD, tools: [{ name: "f" }], target: "<tool_call>{}</tool_call>" },
    "write it as tool_calls",
  ],
  [{ ...GOOD, required: "maybe" }, "true or false"],
  [{ ...GOOD, id: "line 1" }, "same id as line 1"],
  [
    { input: [user, { role: "assistant", content: "a" }], target: "b" },
    "must be the user's",
  ],
  [
    { messages: [user, { role: "assistant", content: "a" }], target: "b" },
    "its last message is one too",
  ],
  [
    {
      input: [
        {
          role: "user",
          content: [
            { type: "image_url", image_url: { url: "http://127.0.0.1/a.png" } },
          ],
        },
      ],
      target: "a",
    },
    "data:",
  ],
  [checking({ type: "javascript", value: "true" }), "must be one of equals"],
  [
    checking({ type: "contains", value: "a", transform: "output.trim()" }),
    "transform",
  ],
  [checking({ type: "contains", value: "file://a.txt" }), "reads no file"],
  [checking({ type: "contains", value: "" }), "it is empty"],
  [checking({ type: "equals" }), "it is missing"],
  [checking({ type: "contains-any", value: "a, b" }), "a list of texts"],
  [checking({ type: "regex", value: "\\Ayes" }), "Invalid regular expression"],
  [checking({ type: "is-json", value: { requierd: ["a"] } }), "requierd"],
  [
    checking({ type: "is-json", value: { $ref: "http://127.0.0.1/a.json" } }),
    "resolve reference",
  ],
  [checking({ type: "number", value: "1,5" }), "must be a number"],
])("refuses %j by its line", async (row, cause) => {
  const refusal = casesIn([GOOD, row]);
  await expect(refusal).rejects.toThrow(/^Line 2 of cases.jsonl/);
  await expect(refusal).rejects.toThrow(cause);
});

test.each([
  [
    "input,target\na,b\nHello, you,c\n",
    "Line 3 of a.csv is not valid CSV: it has more cells",
  ],
  [
    'input,target\n"a,b\nc,d\n',
    "Line 2 of a.csv is not valid CSV: a quoted cell",
  ],
  ['input, target\na, "b"\n', "a space comes before a cell's opening quote"],
  ["question,answer\na,b\n", "no column is named input"],
  ["input,target,target\na,b,c\n", "the column target twice"],
  ["input,target\n", "is empty"],
])("refuses the CSV %j", async (text, cause) => {
  await expect(casesIn(text, "a.csv")).rejects.toThrow(cause);
});

test("takes 10,000 cases, and no more", async () => {
  expect(await casesIn(doublings(10_000))).toHaveLength(10_000);
  await expect(casesIn(jsonLines(doublings(10_001)))).rejects.toThrow(
    "over 10,000 rows",
  );
});
