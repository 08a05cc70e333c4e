// Finds the tokens of a request in the engine's answer, without parsing all of it.

import type { Json } from "#base/documents/parse-json.ts";
import type { Account } from "../http/exchange.ts";

/** Within a JSON string every quote is escaped, so this does not match what a model writes. */
export const USAGE = /"usage": ?\{/;
const INPUT = /"(?:prompt|(?:cache_(?:read|creation)_)?input)_tokens": ?(\d+)/g;
const OUTPUT = /"(?:completion|output)_tokens": ?(\d+)/;
const CHARACTERS_PER_TOKEN = 4;

/** `text` holds a whole usage, in any of the APIs, and may hold earlier ones. */
export function readUsage(account: Account, text: string): void {
  const usage = text.slice(text.lastIndexOf('"usage":'));
  account.inputTokens = [...usage.matchAll(INPUT)].reduce(
    (sum, [, count]) => sum + Number(count),
    0,
  );
  account.outputTokens = Number(OUTPUT.exec(usage)?.[1] ?? 0);
}

/** A stream that is broken off never gets its usage. It counts all the same, or leaving early would evade a key's limit. */
export function estimateTokens(
  account: Account,
  request: Json,
  pieces: number,
): void {
  if (pieces > 0) {
    const text = JSON.stringify(request).replaceAll(
      /"(?:data:|[\w+/]{256})[^"]*/g,
      "",
    );
    account.inputTokens ||= Math.ceil(text.length / CHARACTERS_PER_TOKEN);
    account.outputTokens ||= pieces;
  }
}
