// transformers 5 builds some tokenizers from their class, and ignores how tokenizer.json says to split a text.

import * as z from "zod";

const QWEN_PATTERN = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

export interface Splitting {
  normalizer: unknown;
  pre_tokenizer: unknown;
}

const classSchema = z.object({
  tokenizer_class: z.string().transform((name) => name.replace(/Fast$/, "")),
  add_prefix_space: z.boolean().nullish().catch(undefined),
  legacy: z.boolean().nullish().catch(undefined),
});

/** The keys of tokenizer_config.json that decide on the tokens, here or in the tokenizer library. */
export const SPLITTING_KEYS = [
  ...Object.keys(classSchema.shape),
  "remove_space",
  "do_lowercase_and_remove_accent",
  "fuse_unk",
];

/** The settings that change where a text is split. */
const SETTINGS = [
  "normalizer",
  "pre_tokenizer",
  "type",
  "pretokenizers",
  "pattern",
  "Regex",
  "add_prefix_space",
  "use_regex",
  "prepend_scheme",
  "split",
];

function splittingOf({
  tokenizer_class,
  add_prefix_space,
  legacy,
}: z.infer<typeof classSchema>): Splitting | undefined {
  const bytes = {
    type: "ByteLevel",
    add_prefix_space: add_prefix_space ?? false,
  };
  const words = {
    type: "Split",
    pattern: { Regex: QWEN_PATTERN },
    behavior: "Isolated",
    invert: false,
  };
  const prepend_scheme =
    add_prefix_space === false ? "never" : legacy ? "always" : "first";
  return new Map<string, Splitting>([
    [
      "GPT2Tokenizer",
      { normalizer: null, pre_tokenizer: { ...bytes, use_regex: true } },
    ],
    [
      "Qwen2Tokenizer",
      {
        normalizer: { type: "NFC" },
        pre_tokenizer: {
          type: "Sequence",
          pretokenizers: [words, { ...bytes, use_regex: false }],
        },
      },
    ],
    [
      "LlamaTokenizer",
      {
        normalizer: null,
        pre_tokenizer: {
          type: "Metaspace",
          replacement: "▁",
          prepend_scheme,
          split: false,
        },
      },
    ],
  ]).get(tokenizer_class);
}

/** Whether the class is SentencePiece's, and the file byte-level. transformers then loses the spaces of a prompt. */
export function losesSpaces(
  definition: Record<string, unknown>,
  config: unknown,
): boolean {
  return (
    classSchema.safeParse(config).data?.tokenizer_class === "LlamaTokenizer" &&
    JSON.stringify(definition["pre_tokenizer"] ?? null).includes('"ByteLevel"')
  );
}

/** How the class splits a text, if that differs from the file and is worth counting. */
export function splittingOfClass(
  definition: Record<string, unknown>,
  config: unknown,
): Splitting | undefined {
  const { data } = classSchema.safeParse(config);
  const splitting = data && splittingOf(data);
  const isSame =
    JSON.stringify(splitting, SETTINGS) ===
    JSON.stringify(definition, SETTINGS);
  return isSame || losesSpaces(definition, config) ? undefined : splitting;
}
