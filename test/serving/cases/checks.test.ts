import { expect, test } from "vitest";
import type { Reply } from "#serving/cases/case.ts";
import { markerOf } from "#serving/cases/marker.ts";
import { casesIn } from "../../support/cases.ts";

async function passes(row: object, reply: string | Reply) {
  const cases = await casesIn([
    { ...("messages" in row ? {} : { input: "Hi" }), ...row },
  ]);
  const given = typeof reply === "string" ? { text: reply } : reply;
  const mark = markerOf(cases, undefined, new AbortController().signal);
  const marks = await mark(new Map(cases.map(({ key }) => [key, given])));
  return marks.map(({ failed }) => !failed)[0];
}

const calling = (...calls: [string, string][]): Reply => ({
  text: "",
  calls: calls.map(([name, json]) => ({ name, arguments: json })),
});
const SCHEMA = {
  $schema: "http://json-schema.org/draft-07/schema#",
  type: "object",
  required: ["day"],
  properties: { day: { type: "string", format: "date", pattern: "^20" } },
};

test.each([
  [{ type: "equals", value: "yes" }, " yes\n", "Yes"],
  [
    { type: "equals", value: { a: 1, b: [2] } },
    '{"b": [2], "a": 1.0}',
    '{"a": 1}',
  ],
  [{ type: "contains", value: "café" }, "A cafe\u0301.", "A Café."],
  [{ type: "contains", value: 30 }, "30 days", "3 days"],
  [{ type: "icontains", value: "Sorry" }, "SORRY!", "No."],
  [{ type: "contains-any", value: ["a", "b"] }, "b", "c"],
  [{ type: "contains-all", value: ["a", "b"] }, "ba", "b"],
  [{ type: "regex", value: "^\\d+\\-\\p{L}$" }, "12-é\n", "12-p{L}"],
  [{ type: "regex", value: "(?i)^yes" }, "YES", "Oh yes"],
  [{ type: "regex", value: "/^yes/i" }, "YES", "/^yes/i"],
  [{ type: "regex", value: "/sorry/gi" }, "Sorry", "No"],
  [{ type: "regex", value: "/^\\d+$/" }, "12", "a12"],
  [{ type: "regex", value: "/api/" }, "GET /api/a", "rapid"],
  [{ type: "is-json" }, " null ", "```json\n{}\n```"],
  [
    { type: "is-json", value: SCHEMA },
    '{"day": "2027-01-01"}',
    '{"day": "1999"}',
  ],
  [
    { type: "number", value: 1234.5 },
    "First 7, then $1,234.50.",
    "1234.5 or 7",
  ],
  [{ type: "number", value: "5" }, "Pages 3-5", "-5"],
  [{ type: "number", value: -0.5 }, "It is −.5", "No idea"],
  [{ type: "number", value: 0.3, tolerance: 0.1 }, "0.4", "0.41"],
  [{ type: "tool-call" }, calling(["f", "{}"]), "f()"],
  [
    { type: "tool-call", value: "g" },
    calling(["f", "{}"], ["g", "{}"]),
    calling(["f", "{}"]),
  ],
  [
    { type: "tool-call", value: { name: "f", arguments: { a: 1, b: 2 } } },
    calling(["f", '{"b":2, "a":1}']),
    calling(["f", '{"a":1}']),
  ],
])("%j, and its negation", async (check, good, bad) => {
  const negated = { ...check, type: `not-${check.type}` };
  const marks = [check, negated].flatMap((one) =>
    [good, bad].map((reply) => passes({ assert: [one] }, reply)),
  );
  expect(await Promise.all(marks)).toEqual([true, false, false, true]);
});

const asked = (answer: object) => ({
  messages: [
    { role: "user", content: "Hi" },
    { role: "assistant", ...answer },
  ],
});

test.each([
  [{ target: ["a", "b"] }, "b ", "a b"],
  [{ target: 0 }, "0", "00"],
  [{ target: 2.5 }, "2.50", "25"],
  [{ output: ["a", "b"] }, '["a", "b"]', "a"],
  [{ target: "3.10" }, "3.10", "3.1"],
  [{ target: { queue: 3 } }, '{ "queue":3 }', '{"queue": "3"}'],
  [
    { target: "yes", assert: { type: "not-contains", value: "y" } },
    undefined,
    "yes",
  ],
  [{ target: "yes" }, "yes", { ...calling(["f", "{}"]), text: "yes" }],
  [asked({ content: "<think>Hm.</think>\n\nyes" }), "yes", "Hm."],
  [
    asked({
      content: null,
      tool_calls: [
        { function: { name: "f", arguments: { a: 1 } } },
        { function: { name: "g" } },
      ],
    }),
    { ...calling(["g", ""], ["f", '{"a": 1}']), text: "Let me see." },
    calling(["f", '{"a": 1}']),
  ],
])("the target of %j", async (row, good, bad) => {
  expect([good && (await passes(row, good)), await passes(row, bad)]).toEqual([
    good && true,
    false,
  ]);
});

test.each([
  { type: "regex", value: "^(a+)+$" },
  { type: "is-json", value: { type: "string", pattern: "^(a+)+$" } },
])(
  "a pattern that takes for ever is the file's fault: $type",
  async (check) => {
    const slow = `${"a".repeat(60)}!`;
    await expect(
      passes(
        { id: "slow", assert: [check] },
        check.type === "regex" ? slow : JSON.stringify(slow),
      ),
    ).rejects.toMatchObject({
      fault: "input",
      message: expect.stringMatching(/case slow .* within a second/),
    });
  },
);
