import { expect, test } from "vitest";
import { loadTokenizer } from "#model/prompt/tokenizer.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { scoredTextsOf } from "#serving/evaluation/scored-texts.ts";
import { scratchFolder } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const CHATML =
  "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>;{% endfor %}";
const chatOf = (...contents: string[]) =>
  contents.map((content, index) => ({
    role: index % 2 ? "assistant" : "user",
    content,
  }));

async function scored(
  texts: Parameters<typeof scoredTextsOf>[0],
  chat_template?: string,
  context?: number,
) {
  const folder = writeTokenizer(scratchFolder(), { config: { chat_template } });
  const tokenizer = await loadTokenizer(
    await openFolderSource(folder, new AbortController().signal),
  );
  const spell = (ids: (number | undefined)[]) =>
    ids.map((id = 0) => tokenizer.tokenOf(id)).join("");
  return scoredTextsOf(texts, tokenizer, context).map(({ ids, places }) => [
    spell(ids),
    spell(places.map((place) => ids[place])),
  ]);
}

test("a chat is scored under the template, on the assistant's tokens and its ends of turn", async () => {
  expect(await scored([chatOf("a", "bc", "bc", "d"), "text"], CHATML)).toEqual([
    [
      "<s><|im_start|>user:a<|im_end|>;<|im_start|>assistant:bc<|im_end|>;<|im_start|>user:bc<|im_end|>;<|im_start|>assistant:d<|im_end|>",
      "bc<|im_end|>d<|im_end|>",
    ],
    ["<s>text", "text"],
  ]);
});

test("neither the date nor a template that drops thinking changes what is scored", async () => {
  const template =
    '{{ strftime_now("%Y") }}{% for m in messages %}{{ m.content.split("</think>")[-1] }}{% endfor %}';
  const [[whole = "", counted] = []] = await scored(
    [chatOf("a", "<think>b</think>c")],
    template,
  );
  expect([whole.slice(-6), counted]).toEqual(["2024ac", "c"]);
});

test("without a template, the assistant's lines still count alone", async () => {
  expect((await scored([chatOf("a", "bc")]))[0]?.[1]).toBe("bc");
});

test("a reply is cut at the context, and one that begins past it is left out", async () => {
  const texts = [chatOf("a".repeat(100), "b"), chatOf("a", "c".repeat(100))];
  expect(
    (await scored(texts, CHATML, 25)).map(([, counted]) => counted),
  ).toEqual(["ccc"]);
  await expect(scored(texts.slice(0, 1), CHATML, 25)).rejects.toThrow(
    "no chat has a reply near enough",
  );
});
