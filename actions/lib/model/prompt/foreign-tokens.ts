import { TEMPLATE_NAMES, type Templates } from "./templates.ts";
import type { ModelTokenizer } from "./tokenizer.ts";

/** Matches the special tokens of chat formats. Omits `<START>` and `[INST]`, which some formats use as plain text. */
export const TOKEN_LIKE =
  /<[|｜][^\s<>]{1,40}[|｜]>|<\/?s>|<(?:bos|eos|sop|start_of_turn|end_of_turn)>|\[gMASK\]/g;

/** The special tokens in a formatter's templates that this tokenizer lacks, and would split as plain text. */
export function foreignTokens(
  formatter: Templates,
  tokenizer: ModelTokenizer,
): string[] {
  const tokens = TEMPLATE_NAMES.flatMap(
    (name) => formatter[name].match(TOKEN_LIKE) ?? [],
  );
  return [...new Set(tokens)].filter(
    (token) => tokenizer.idOf(token) === undefined,
  );
}
