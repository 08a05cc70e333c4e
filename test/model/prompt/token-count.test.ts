import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { fasterCount } from "#model/prompt/token-count.ts";
import { scratchFolder } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const bytes = { type: "ByteLevel", add_prefix_space: false };
const sequence = (...pretokenizers: object[]) => ({
  pre_tokenizer: { type: "Sequence", pretokenizers },
});
const split = (Regex: string) =>
  sequence(
    { type: "Split", pattern: { Regex }, behavior: "Isolated", invert: false },
    { ...bytes, use_regex: false },
  );
const added = (token: object) => ({
  added_tokens: [{ id: 999, special: true, ...token }],
});
const llama = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const tekken = String.raw`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

const space = { String: " " };
const markSpaces = { type: "Replace", pattern: space, content: "▁" };
const prepending = {
  normalizer: {
    type: "Sequence",
    normalizers: [{ type: "Prepend", prepend: "▁" }, markSpaces],
  },
};
function sentencePiece(changes: object, ...pairs: string[]) {
  const merges = ["▁a", "▁b", "▁▁", "ab", "s.", ">▁", ...pairs].map((pair) =>
    Array.from(pair),
  );
  const tokens = [
    "<unk>",
    ...Array.from("▁abs.>"),
    ...merges.map((pair) => pair.join("")),
  ];
  const vocab = Object.fromEntries(tokens.map((token, id) => [token, id]));
  const model = {
    type: "BPE",
    vocab,
    merges,
    unk_token: "<unk>",
    fuse_unk: true,
  };
  return { model, pre_tokenizer: null, ...changes };
}

const ATOMS = [
  "a",
  "b",
  "s",
  " ",
  " ",
  "a b",
  "\n",
  "\r",
  "'",
  "1",
  ".",
  "é",
  "\u0301",
  "🐴",
  "<s>",
  "B",
  "/",
  ">",
  "▁",
];
const texts = fc.string({ unit: fc.constantFrom(...ATOMS), size: "medium" });

test.each([
  ["GPT-2's pattern", {}, true],
  [
    "a prefix space",
    { pre_tokenizer: { ...bytes, add_prefix_space: true } },
    true,
  ],
  [
    "digits",
    sequence({ type: "Digits", individual_digits: true }, bytes),
    true,
  ],
  ["Llama 3's pattern", split(llama), true],
  [
    "Qwen's pattern",
    { ...split(llama.replace("{1,3}", "")), normalizer: { type: "NFC" } },
    true,
  ],
  [
    "a token that strips on its left",
    added({ content: "<s>", lstrip: true }),
    true,
  ],
  [
    "a token that strips on its right",
    added({ content: "a", rstrip: true }),
    false,
  ],
  ["Mistral's pattern", split(tekken), true],
  ["Llama 2's SentencePiece", sentencePiece(prepending), true],
  [
    "Mistral's SentencePiece",
    sentencePiece({
      pre_tokenizer: {
        type: "Metaspace",
        replacement: "▁",
        prepend_scheme: "first",
      },
    }),
    true,
  ],
  [
    "Gemma's SentencePiece",
    sentencePiece({
      normalizer: markSpaces,
      pre_tokenizer: {
        type: "Split",
        pattern: space,
        behavior: "MergedWithPrevious",
        invert: false,
      },
    }),
    true,
  ],
  ["a piece of two words", sentencePiece(prepending, "s▁"), false],
  [
    "an added token that ends a word",
    sentencePiece({ ...prepending, ...added({ content: "b" }) }),
    false,
  ],
  ["a token of two words", added({ content: "a b" }), false],
  ["another pattern", split("[a-z ]+"), false],
  ["no pattern", { pre_tokenizer: { ...bytes, use_regex: false } }, false],
])(
  "cached counts equal the tokenizer's with %s",
  (_name, changes, isFaster) => {
    const path = join(writeTokenizer(scratchFolder()), "tokenizer.json");
    const plain = JSON.parse(readFileSync(path, "utf8"));
    // Any two characters merge, so a cut in the wrong place changes the count.
    const characters = Array.from("absĠĊč'1.");
    for (const pair of characters.flatMap((one) =>
      characters.map((other) => [one, other]),
    )) {
      plain.model.vocab[pair.join("")] = 300 + plain.model.merges.push(pair);
    }
    const definition = { ...plain, ...changes };
    const tokenizer = new Tokenizer(definition, {});
    const count = (text: string) => tokenizer.tokenize(text).length;
    const faster = fasterCount(count, { definition, config: {} });
    expect(faster !== count).toBe(isFaster);
    fc.assert(
      fc.property(texts, (text) => faster(text) === count(text)),
      { seed: 1, numRuns: 300 },
    );
  },
);
