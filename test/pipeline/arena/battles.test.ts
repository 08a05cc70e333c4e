// All battles here are model-written.

import { truncateSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import {
  LARGEST_FILE_BYTES,
  loadBattleFiles,
} from "#pipeline/arena/battles/battle-file.ts";
import {
  MOST_IMPORTED_MODELS,
  readBattles,
} from "#pipeline/arena/battles/read-battles.ts";
import { scratchFolder, writeFile } from "../../support/paddock.ts";

const HEADER = "model_a,model_b,winner";
const CSV = `${HEADER}\nada,café–2,model_a\ncafé–2,ada,model_a\nada,café–2,tie\nbo,ada,ada\n`;
const TALLY = {
  format_version: 1,
  models: ["ada", "bo", "café–2"],
  pairs: [
    [0, 1, 1, 0, 0],
    [0, 2, 1, 1, 1],
  ],
};
const OBJECTS = CSV.trim()
  .split("\n")
  .slice(1)
  .map((line) => {
    const [model_a, model_b, winner] = line.split(",");
    return { model_a, model_b, winner };
  });

function jsonLines(objects: object[]) {
  return objects.map((object) => `${JSON.stringify(object)}\n`).join("");
}

function read(...contents: (string | Uint8Array)[]) {
  return readBattles(
    contents.map((content, index) => ({
      name: `file${index + 1}`,
      bytes: Buffer.from(content),
    })),
  );
}

function rows(count: number, rowAt: (index: number) => string) {
  return Array.from({ length: count }, (_, index) => `${rowAt(index)}\n`).join(
    "",
  );
}

const utf16 = (text: string) => Buffer.from(text, "utf16le");

const FORMS: Record<string, string | Uint8Array> = {
  "plain CSV": CSV,
  "a byte order mark": `\uFEFF${CSV}`,
  "UTF-16LE with tabs": utf16(`\uFEFF${CSV.replaceAll(",", "\t")}`),
  "UTF-16BE": utf16(`\uFEFF${CSV}`).swap16(),
  "decomposed accents": CSV.normalize("NFD"),
  CRLF: CSV.replaceAll("\n", "\r\n"),
  CR: CSV.replaceAll("\n", "\r"),
  "no last line end": CSV.trim(),
  semicolons: CSV.replaceAll(",", ";"),
  "a sep line": `sep=;\r\n${CSV.replaceAll(",", ";")}`,
  "a title": `Votes, March\n\n${CSV}`,
  "quoted cells": CSV.replaceAll(/[^,\n]+/g, '"$&"'),
  "spaces before quotes": CSV.replaceAll(/,([^,\n]+)/g, ', "$1"'),
  "a typed header": CSV.replace(HEADER, " Model A ,MODEL_B,Winner "),
  "typed winners": CSV.replaceAll(",model_a", ", Model A").replace(
    "tie",
    "TIE",
  ),
  "Arena's tie": CSV.replace("tie", "tie (bothbad)"),
  "blank rows": CSV.replaceAll("\n", "\n\n,,\n \n"),
  "empty columns": CSV.replaceAll("\n", ",,\n"),
  "row numbers": CSV.replaceAll(/\n(?=.)/g, "\n7,").replace(/^/, ","),
  "a repeated header": CSV.replace("bo,", `\uFEFF${HEADER}\nbo,`),
  "a second header in another order": CSV.replace(
    "café–2,ada,model_a",
    `model_b,model_a,winner\nada,café–2,model_a\n${HEADER}`,
  ),
  "a second header with more columns": CSV.replace(
    "bo,ada,ada",
    ",Winner,model_a,model_b\n7,ada,bo,ada",
  ),
  "JSON Lines": jsonLines(OBJECTS),
  "JSON Lines from Windows": utf16(
    `\uFEFF${jsonLines(OBJECTS).replaceAll("\n", "\r\n\r\n")}`,
  ),
  "a JSON array": JSON.stringify(OBJECTS),
  "an indented JSON array": JSON.stringify(OBJECTS, null, 2),
  "keys in changing order": jsonLines(
    OBJECTS.map((object, index) =>
      index % 2 ? Object.assign({ winner: "" }, object) : object,
    ),
  ),
};

describe("reading", () => {
  test.each(Object.entries(FORMS))("takes %s, also as a copy", (_, content) => {
    expect(read(content).tally.toJSON()).toEqual(TALLY);
    expect(read(CSV, content).tally.toJSON()).toEqual(TALLY);
  });

  test.each([
    Buffer.from(CSV.replaceAll("–", "\u0096"), "latin1"),
    Buffer.concat([Buffer.from(CSV), Buffer.from("è").subarray(0, 1)]),
    utf16(CSV),
    gzipSync(CSV),
  ])(
    "refuses what is not UTF-8, rather than rate a model under two spellings (%#)",
    (content) => {
      expect(() => read(CSV, content)).toThrow("file2 is not UTF-8 text");
    },
  );

  test.each([
    `note,winner,model_b,model_a\n"one; ""two"",\nthree",model_b,b,a`,
    JSON.stringify([
      { note: { text: '\\"}]{\\' }, model_a: "a", model_b: "b", winner: "b" },
    ]),
  ])("ignores other columns: %j", (content) => {
    expect(read(content).tally.toJSON().pairs).toEqual([[0, 1, 0, 1, 0]]);
  });

  test("warns of a model against itself, and of ids that look alike", () => {
    const { tally, warnings } = read(
      `${HEADER}\na,a,tie\na,b,a\nA,b,b\na.,ａ,tie`,
    );
    expect(tally.battles).toBe(3);
    expect(warnings).toEqual([
      expect.stringContaining('"a" and "A" and "a." and "ａ" look alike'),
      "Left out 1 battle of a model against itself.",
    ]);
  });

  test("finds no battles in an empty file", () => {
    expect(read("", HEADER, "[]").tally.battles).toBe(0);
  });
});

describe("repeats", () => {
  const TIMED = `${HEADER},time\n`;

  test("without ids, a row counts as often as in the file that has it most", () => {
    const times = (count: number) => `${HEADER}\n${"a,b,a\n".repeat(count)}`;
    expect(read(times(3))).toMatchObject({
      tally: { battles: 3 },
      warnings: [],
    });
    expect(read(times(2), times(5), times(3))).toMatchObject({
      tally: { battles: 5 },
      repeated: 5,
      warnings: [expect.stringContaining("neither an id nor a time")],
    });
  });

  test.each(["time", "id", "Battle ID"])(
    "a later export adds only its new rows, by %s",
    (column) => {
      const exported = (from: number, count: number) =>
        `${HEADER},${column}\n${rows(count, (index) => `a,b,a,${from + index}`)}`;
      expect(
        read(exported(0, 20_000), exported(15_000, 20_000), exported(0, 40)),
      ).toMatchObject({
        tally: { battles: 35_000 },
        repeated: 5040,
        warnings: [],
      });
    },
  );

  test("a converted copy is the same, however it spells its values", () => {
    const json = jsonLines([
      {
        model_a: "a",
        model_b: "b",
        winner: "model_b",
        time: "2026-01-02T04:04:05+01:00",
        score: 1.5,
        seen: true,
        user: null,
        note: "x\ny",
      },
    ]);
    const csv = `Note;Seen;Score;User;Time;Winner;Model B;Model A\r\n"x\r\ny";TRUE;1,50;;2026-01-02 03:04:05;b;b;a`;
    expect(read(json, csv).tally.battles).toBe(1);
  });

  test.each([
    "b,a,model_b,1,2",
    "a,b,tie,1,2",
    "a,c,a,1,2",
    "a,b,a,2,1",
    "a,b,a,1,",
  ])("%s is not a,b,a,1,2", (row) => {
    const header = `${HEADER},user,turn\n`;
    expect(read(`${header}a,b,a,1,2`, header + row).tally.battles).toBe(2);
  });

  test("the id alone decides what is a duplicate, even within a file, and battle_id comes before id", () => {
    const csv = `id,battle_id,${TIMED}1,007,a,b,a,noon\n2,007,a,b,a,night\n3,,a,b,a,noon`;
    const json = jsonLines([
      { id: 7, model_a: "a", model_b: "b", winner: "a" },
    ]);
    expect(read(csv, json)).toMatchObject({
      tally: { battles: 2 },
      repeated: 2,
    });
  });

  test("warns of a copy whose times a spreadsheet has rewritten", () => {
    const saved = (time: string) =>
      TIMED + rows(30, (index) => `a,b${index},a,${time}`);
    expect(
      read(saved("2026-01-02 03:04:05"), saved("1/2/2026 3:04")).warnings,
    ).toEqual([
      expect.stringContaining("file2 starts with the same battles as file1"),
    ]);
  });

  test("refuses an id that stands for two battles", () => {
    expect(() =>
      read(`id,${HEADER}\n1,a,b,a`, `id,${HEADER}\n2,a,b,a\n1,a,b,b`),
    ).toThrow(
      'file2:3: the id "1" has other models or another winner in file1.',
    );
  });
});

describe("bad input", () => {
  const GOOD = JSON.stringify(OBJECTS[0]);

  test.each<[string | Uint8Array, string]>([
    [`${HEADER}\na,b,c`, '2: winner is "c"'],
    [`${HEADER}\r\n\r\na,b`, "3: winner is empty"],
    [
      `sep=;\nmodel_a;model_b;winner;note\na;b;a;"x\ny"\n;b;b;`,
      "5: model_a is empty",
    ],
    [`${HEADER}\na,\u001B[31m,a`, String.raw`2: model_b is "\u001b[31m"`],
    [`${HEADER}\na,${"b".repeat(201)},a`, '2: model_b is "bbb'],
    [`${HEADER}\na,b,a\n"a,b,a\na,b,a`, "3: a quoted cell is not closed"],
    [`${HEADER}\na,b,a,c`, "2: the row has 4 cells, and the header 3"],
    [`${HEADER}\nmodel_b,model_a,model_a`, '2: the winner "model_a" may mean'],
    [`${HEADER},Winner\na,b,a,b`, "1: two columns are named winner"],
    [
      `id,${HEADER}\n1.23457E+17,a,b,a`,
      "2: the id 1.23457E+17 is a number that has lost digits",
    ],
    [
      "Votes\nmodel_a;model_b;vote",
      '2: there is no winner among ["model_a","model_b","vote"]',
    ],
    ["a,b,a", "1: there is no model_a or model_b or winner"],
    [`${GOOD}\n\n{"model_a": "a", "mod\n${GOOD}`, "3: this is not valid JSON"],
    [`${GOOD}\nnull`, "2: this is not a JSON object"],
    [`# votes\n${GOOD}`, "1: this is not valid JSON: it is a comment"],
    [`${GOOD}\n{"model_a": "a", "winner": "a"}`, "2: there is no model_b"],
    [
      `[\n${GOOD},\n{"model_a": {},\n"model_b": "b", "winner": "b"}]`,
      "3: model_a is {}",
    ],
    [
      `[\n${GOOD},\n`,
      "2: this is not valid JSON: the file ends within an array",
    ],
    [
      `{"id": 12345678901234567890, ${GOOD.slice(1)}`,
      "1: the id 12345678901234567000 is a number",
    ],
  ])("case %#: names the line, the cause and a fix", (content, message) => {
    expect(() => read(content)).toThrow(
      expect.objectContaining({
        fault: "input",
        message: expect.stringContaining(`file1:${message}`),
        fix: expect.stringMatching(/\.$/),
      }),
    );
  });

  test("refuses too many models", () => {
    const csv = `${HEADER}\n${rows(MOST_IMPORTED_MODELS, (index) => `a,b${index},a`)}`;
    expect(() => read(csv)).toThrow(
      "file1:50001: the battle files name more than 50000 models",
    );
  });

  test("refuses files that are too large, alone or together", async () => {
    const path = writeFile(scratchFolder(), "large.csv", "");
    truncateSync(path, LARGEST_FILE_BYTES);
    await expect(
      loadBattleFiles([path, path, path, path, path]),
    ).rejects.toThrow("1 GiB in all");
    truncateSync(path, 100 * LARGEST_FILE_BYTES);
    await expect(loadBattleFiles([path])).rejects.toThrow("limit of 256 MiB");
    const bytes = new Uint8Array(LARGEST_FILE_BYTES + 1);
    expect(() => readBattles([{ name: "blob", bytes }])).toThrow(
      "blob is over the limit",
    );
  });
});

test("the winner may be a 1 in one of three columns, as Chatbot Arena has it", () => {
  const header =
    "id,model_a,model_b,prompt,winner_model_a,winner_model_b,winner_tie\n";
  expect(
    read(`${header}1,oak,elm,Hi,1,0,0\n2,elm,oak,Hi,0,0,1\n`).tally.toJSON()
      .pairs,
  ).toEqual([[0, 1, 0, 1, 1]]);
  expect(() => read(`${header}1,oak,elm,Hi,1,1,0\n`)).toThrow(
    /winner_tie are \["1","1","0"\]/,
  );
});

test("Python's NaN is an empty cell, and stays as it is within a text", () => {
  const row =
    '{"model_a": "NaN", "model_b": "elm", "winner": "tie", "latency": NaN, "cost": -Infinity}\n';
  expect(read(row).tally.toJSON()).toMatchObject({
    models: ["NaN", "elm"],
    pairs: [[0, 1, 0, 0, 1]],
  });
  expect(() => read(row.replace('"tie"', "NaN"))).toThrow("winner is empty");
});
