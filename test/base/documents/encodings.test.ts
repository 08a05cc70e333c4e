// A damaged file must not be read as another encoding, which would garble its valid characters.

import { expect, test } from "vitest";
import { z } from "zod";
import { readRows } from "#base/documents/data-file.ts";
import { decodeText } from "#base/documents/read-text.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { readText } from "#model/weights/checkpoint/source.ts";
import { scratchFolder, writeFile } from "../../support/paddock.ts";

/** UTF-8 with one Windows-1252 apostrophe between its parts. */
function damaged(before: string, after: string) {
  return Buffer.concat([
    Buffer.from(before),
    Buffer.of(0x92),
    Buffer.from(after),
  ]);
}

test.each(["", "\uFEFF"])(
  "a YAML error points at the invalid byte, after %j",
  (start) => {
    expect(
      decodeText(damaged(`${start}# café\na: 1\nb: `, "\n")),
    ).toMatchObject({ line: 3, column: 4 });
  },
);

test("a model's file keeps its special tokens beside an invalid byte", async () => {
  const folder = scratchFolder();
  writeFile(folder, "chat_template.jinja", damaged("{# ", " #}<｜User｜>"));
  const source = await openFolderSource(folder, new AbortController().signal);
  expect(await readText(source, "chat_template.jinja")).toBe(
    "{# \uFFFD #}<｜User｜>",
  );
});

test("JSON Lines in UTF-16 with half a character are refused", async () => {
  const bytes = Buffer.from('\uFEFF"a\uD800"\n', "utf16le");
  const open = async () => ({ size: bytes.length, read: async () => bytes });
  const file = { path: "a.jsonl", field: "", schema: z.string(), example: "" };
  await expect(readRows(open, file)).rejects.toThrow("a.jsonl is not UTF-8");
});
