import type { Formatter } from "./build-prompt.ts";
import { TEMPLATE_NAMES } from "./templates.ts";
import type { ModelTokenizer } from "./tokenizer.ts";

/** What chat formats use as special tokens. `<START>` and `[INST]` are plain text in some. */
export const TOKEN_LIKE =
  /<[|｜][^\s<>]{1,40}[|｜]>|<\/?s>|<(?:bos|eos|sop|start_of_turn|end_of_turn)>|\[gMASK\]/g;

/** The special tokens in a formatter's templates that this tokenizer spells out as text. */
export function foreignTokens(
  formatter: Formatter,
  tokenizer: ModelTokenizer,
): string[] {
  if ("preset" in formatter) {
    return [];
  }
  const tokens = TEMPLATE_NAMES.flatMap(
    (name) => formatter[name].match(TOKEN_LIKE) ?? [],
  );
  return [...new Set(tokens)].filter((token) => !tokenizer.has(token));
}
