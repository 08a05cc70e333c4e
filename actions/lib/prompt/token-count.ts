// Truncation counts some thirty prompts that are nearly the same, and the next turn does so again.
// Where a tokenizer never joins two words, the counts of a text's parts add up, and can be kept.

import * as z from "zod";

type Count = (text: string) => number;

/** One space between visible ASCII characters. Each pattern below ends a piece before it, whatever surrounds them. */
const WORD_GAP = /(?<=[!-~]) (?=[!-~])/g;
const BEFORE_WORD_GAP = /(?<=[!-~])(?= [!-~])/;
const KEPT_CHARACTERS = 1_000_000;
/** What an entry costs beside its text, in characters. */
const ENTRY_CHARACTERS = 32;

/** Those of Llama 3 and GLM-4, and of Qwen. */
const SPLIT_PATTERNS = [String.raw`\p{N}{1,3}`, String.raw`\p{N}`].map(
  (number) =>
    String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${number}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
);

const byteLevel = z.object({ type: z.literal("ByteLevel") });
const splittingBytes = byteLevel.extend({
  use_regex: z.literal(true).optional(),
});
const sequenceOf = (first: z.ZodType, second: z.ZodType): z.ZodType =>
  z.object({
    type: z.literal("Sequence"),
    pretokenizers: z.tuple([first, second]),
  });
const off = z.literal(false).nullish();

const wordwiseSchema = z.object({
  config: z.object({
    remove_space: off,
    do_lowercase_and_remove_accent: off,
    fuse_unk: off,
  }),
  definition: z.object({
    normalizer: z.object({ type: z.literal("NFC") }).nullable(),
    pre_tokenizer: z.union([
      splittingBytes,
      sequenceOf(z.object({ type: z.literal("Digits") }), splittingBytes),
      sequenceOf(
        z.object({
          type: z.literal("Split"),
          pattern: z.object({ Regex: z.literal(SPLIT_PATTERNS) }),
          behavior: z.literal("Isolated"),
          invert: off,
        }),
        byteLevel,
      ),
    ]),
    model: z.object({ type: z.literal("BPE"), fuse_unk: off }),
    // An added token must not reach across a gap, by its text or by eating the space after it.
    added_tokens: z.array(
      z
        .object({ content: z.string(), rstrip: z.boolean().optional() })
        .refine(
          ({ content, rstrip }) =>
            !/[!-~] /.test(rstrip ? `${content} ` : content),
        ),
    ),
  }),
});

function remembering(count: Count): Count {
  const counts = new Map<string, number>();
  let characters = 0;
  return (text) => {
    let tokens = counts.get(text);
    if (tokens === undefined) {
      tokens = count(text);
      characters += text.length + ENTRY_CHARACTERS;
      if (characters > KEPT_CHARACTERS) {
        counts.clear();
        characters = 0;
      } else {
        // A slice would keep its whole prompt alive.
        counts.set(structuredClone(text), tokens);
      }
    }
    return tokens;
  };
}

/** Gives what `count` gives, and sooner where tokenizer.json and its config allow. */
export function fasterCount(
  count: Count,
  tokenizer: { definition: unknown; config: unknown },
): Count {
  if (!wordwiseSchema.safeParse(tokenizer).success) {
    return count;
  }
  const countWord = remembering(count);
  const countLine = remembering((line) =>
    line
      .split(BEFORE_WORD_GAP)
      .reduce((total, word) => total + countWord(word), 0),
  );
  return (text) => {
    let total = 0;
    // Each part ends at the first gap of a line, so a message is cut alike wherever it stands.
    for (let start = 0; start < text.length;) {
      const lineEnd = text.indexOf("\n", start);
      WORD_GAP.lastIndex = lineEnd < 0 ? text.length : lineEnd;
      const end = WORD_GAP.exec(text)?.index ?? text.length;
      total += countLine(text.slice(start, end));
      start = end;
    }
    return total;
  };
}
