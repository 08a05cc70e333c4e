// Files as people write and export them. Each must parse like the clean file, or give a specific error.

import { describe, expect, test } from "vitest";
import { digestOf } from "#base/digest.ts";
import { readConversations } from "#model/prompt/read-conversations.ts";
import { readCalibration } from "#model/weights/recipe/calibration.ts";
import { readSetup } from "#spec/settings/read-settings.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { readSubmission } from "#spec/submission/read-submission.ts";

const MODEL = "model_repo: Org/Model\n";

function submission(text: string) {
  return readSubmission(text, settingsSchema.parse({}));
}

function fileWith(content: string | Buffer) {
  const bytes = Buffer.from(content);
  return async () => ({ size: bytes.length, read: async () => bytes });
}

function conversations(content: string | Buffer) {
  return readConversations(fileWith(content), "chats.jsonl", "field");
}

function calibration(...entries: unknown[]) {
  const lines = entries.map((entry) => JSON.stringify(entry));
  return readCalibration(fileWith(lines.join("\n")), "data.jsonl");
}

describe("a list", () => {
  test.each([
    ["ada", ["ada"]],
    ["ada, bob", ["ada", "bob"]],
    ["ada,bob,", ["ada", "bob"]],
    ["ada; bob", ["ada", "bob"]],
  ])("may be written %j", (written, names) => {
    const { value } = readSetup(
      [
        "policy:",
        `  hub_owners: ${written}`,
        `  vllm_args: ${written}`,
        `leaderboard:\n  internal_developers: ${written}`,
        `runners:\n  upload: ${written}`,
      ].join("\n"),
    );
    expect(value?.settings).toMatchObject({
      policy: { hub_owners: names, vllm_args: names },
      leaderboard: { internal_developers: names },
      runners: { upload: names },
    });
  });

  test.each([
    ["4", [4]],
    ["1, 2.5, 8", [1, 2.5, 8]],
  ])("of numbers may be written %j", (written, levels) => {
    const { value } = submission(
      `${MODEL}stress:\n  load:\n    mode: rate\n    levels: ${written}`,
    );
    expect(value?.submission).toMatchObject({ stress: { load: { levels } } });
  });

  test("is rejected if a comma could be a decimal comma", () => {
    const { errors } = submission(`${MODEL}stress:\n  load:\n    levels: 2,5`);
    expect(errors).toMatchObject([
      {
        line: 4,
        message: expect.stringContaining('"2,5", but must be a list'),
      },
    ]);
  });

  test("is rejected if its dashes have no space after them", () => {
    const { errors } = readSetup(
      "leaderboard:\n  internal_developers:\n    -ada\n    -bob",
    );
    expect(errors).toMatchObject([
      { message: expect.stringContaining("must be a list of names") },
    ]);
  });

  test("of stop words is never split", () => {
    const { value } = submission(
      `${MODEL}generation_params:\n  stopping_words: a, b`,
    );
    expect(value?.submission).toMatchObject({
      generation_params: { stopping_words: ["a, b"] },
    });
  });
});

describe("a Windows path", () => {
  test.each([
    "model_repo: ../models/one",
    `${MODEL}subfolder: checkpoints/last`,
    `${MODEL}stress: {conversations: ./data/chats.jsonl}`,
    `${MODEL}quantization: {mode: w4a16, engine: auto-round, calibration: data/text.jsonl}`,
  ])("reads as %j does", (clean) => {
    const windows = submission(clean.replaceAll(/(?<!Org)\//g, "\\"));
    expect(windows.errors).toEqual([]);
    expect(windows.value).toEqual(submission(clean).value);
  });

  test("cannot leave the repo", () => {
    expect(submission(`${MODEL}subfolder: a\\..\\..`).errors).toMatchObject([
      { message: expect.stringContaining("without ..") },
    ]);
  });
});

test("a long key with many nested values is rejected", () => {
  const text = `${MODEL}? ${"k".repeat(10_000)}\n: [${"a,".repeat(2000)}]`;
  expect(submission(text).errors).toMatchObject([
    { message: expect.stringContaining("expands") },
  ]);
});

describe("a conversation set", () => {
  const clean = {
    bot_name: "Zoë",
    user_name: "User",
    memory: "A keeper.",
    prompt: "",
    messages: [{ role: "user", text: "Hello\nthere" }],
  };
  const line = JSON.stringify(clean);
  const changed = (fields: object) => JSON.stringify({ ...clean, ...fields });

  test.each(
    Object.entries({
      "UTF-16 with Windows line ends": Buffer.from(
        `\uFEFF${line}\r\n\r\n`,
        "utf16le",
      ),
      "an indented object": JSON.stringify(clean, null, 2),
      "an indented list": JSON.stringify([clean], null, 2),
      "keys in other spellings": JSON.stringify({
        botName: "Zoë",
        MEMORY: "A keeper.",
        Messages: [{ Role: " User ", Content: "Hello\nthere" }],
      }),
      "other keys in place of an absent one": changed({
        prompt: undefined,
        prompt_id: 7,
      }),
      "another spelling beside the exact key": changed({ Memory: "Other" }),
      "keys that only start like ours": changed({
        prompt: undefined,
        prompt_中文: "Other",
      }),
      "the nulls of a table's export": changed({
        user_name: null,
        prompt: null,
        messages: [{ role: "user", text: null, content: "Hello\nthere" }],
      }),
      "content in parts": changed({
        messages: [
          {
            role: "user",
            content: ["Hello", "there"].map((text) => ({ type: "text", text })),
          },
        ],
      }),
    }),
  )("may have %s", async (_, content) => {
    expect(await conversations(content)).toEqual([clean]);
  });

  test.each([`${line},\n${line}`, JSON.stringify(clean, null, 2).repeat(2)])(
    "may have commas after its rows, or rows of several lines (%#)",
    async (content) => {
      expect(await conversations(content)).toEqual([clean, clean]);
    },
  );

  test.each([
    [`\`\`\`json\n${line}\n\`\`\``, /^Line 1 .*code fence/],
    [`${line}\n\n# More\n${line}`, /^Line 3 .*comment/],
    [line.replaceAll('"', "'"), /^Line 1 .*quotes/],
    [`[\n${line},\n${line}`, /^Line 3 .*ends within an array/],
    [
      changed({ messages: [{ role: "user", content: [{ type: "image" }] }] }),
      /^Line 1 .*at messages\[0\]\.content: it must be text/,
    ],
    [Buffer.from(line, "latin1"), /not UTF-8/],
    [line.replace("memory", "memroy"), /^Line 1 .*at memroy: .*write memory/],
    [line.replace("bot_name", "Bot Nam"), /write bot_name/],
  ])("gets an error that says what is wrong (%#)", async (content, says) => {
    await expect(conversations(content)).rejects.toThrow(says);
  });

  test("over the size limit is rejected without being read", async () => {
    const open = async () => ({
      size: 32 * 2 ** 20 + 1,
      read: () => Promise.reject(new Error("It was read")),
    });
    await expect(readConversations(open, "a", "b")).rejects.toThrow(
      "over the limit of 32 MiB",
    );
  });
});

describe("a calibration file", () => {
  const entries = [
    { text: "Once" },
    { messages: [{ role: "user", content: "Hi" }] },
  ];

  test("may be one list of texts, but not a list on each line", async () => {
    expect(await calibration(["Once", "Twice"])).toEqual(
      await calibration("Once", "Twice"),
    );
    await expect(
      calibration(["Why?", "So."], ["How?", "Thus."]),
    ).rejects.toThrow(/^Line 2 .*second list of texts/);
  });

  test("has the same hash with keys in other spellings, and content in parts", async () => {
    const content = [{ type: "text", text: "Hi" }];
    expect(
      await calibration(
        { Text: "Once" },
        { Messages: [{ Role: " User ", content }] },
      ),
    ).toEqual({ entries, sha256: digestOf(entries) });
  });

  test("prefers an exact key to another spelling", async () => {
    const read = await calibration({
      text: "Once",
      Messages: entries[1]?.messages,
    });
    expect(read?.entries).toEqual([{ text: "Once" }]);
  });
});

test("a data set's prompt column is not sent twice, and its system column is kept", async () => {
  const messages = [{ role: "user", content: "When is high tide?" }];
  const rows = [
    { prompt: "When is high tide?", prompt_id: "a1", messages },
    { system: "Answer in French.", messages },
    { prompt: "A harbour at dawn.", messages },
  ];
  expect(
    await conversations(rows.map((row) => JSON.stringify(row)).join("\n")),
  ).toMatchObject([
    { prompt: "", memory: "" },
    { prompt: "", memory: "Answer in French." },
    { prompt: "A harbour at dawn." },
  ]);
});

test("a tool call among texts is named as the cause", async () => {
  const call = {
    role: "assistant",
    tool_calls: [{ function: { name: "tide" } }],
  };
  await expect(calibration({ messages: [call] })).rejects.toThrow(
    "it has a tool call",
  );
});
