// How far a model's predictions lie from a reference's.

import {
  maxBy,
  mean,
  meanBy,
  orderBy,
  range,
  sum,
  sumBy,
  zip,
} from "es-toolkit";
import type { Vocabulary } from "#model/prompt/tokenizer.ts";
import type { Logprobs, Position } from "./logprobs.ts";
import type { Damage } from "./result.ts";
import type { ScoredText } from "./scored-texts.ts";

/** Log-probabilities come as 32-bit floats, so a smaller remainder is rounding error. */
const LEAST_REST = 1e-6;
const PASSAGE_TOKENS = 24;
const PASSAGES = 3;

export function perplexityOf(texts: Logprobs): number {
  return Math.exp(-meanBy(texts.flat(), ({ logprob }) => logprob));
}

/**
 * Over the tokens that both list, with all others as one. Merging tokens can only lower a divergence. But a token that only
 * the reference lists is no likelier in the model than its last listed one, or two lists with nothing in common would give 0.
 */
function divergenceAt(reference: Position, model: Position): number {
  const own = new Map(model.likeliest);
  const highest = Math.min(...own.values());
  const pairs = reference.likeliest.flatMap(([id, p]) => {
    const q = own.get(id);
    return q === undefined ? [] : { p, q };
  });
  const restOf = (side: "p" | "q"): number =>
    Math.log(
      Math.max(LEAST_REST, 1 - sumBy(pairs, (pair) => Math.exp(pair[side]))),
    );
  for (const [id, p] of reference.likeliest) {
    // Among the others, it would get its share of their probability.
    if (!own.has(id) && p - restOf("p") + restOf("q") > highest) {
      pairs.push({ p, q: highest });
    }
  }
  const all = [...pairs, { p: restOf("p"), q: restOf("q") }];
  return Math.max(
    0,
    sumBy(all, ({ p, q }) => Math.exp(p) * (p - q)),
  );
}

/** Of the mean over all positions. Those of one text are not independent, so the texts are the sample. */
function clusteredError(texts: readonly number[][]): number | undefined {
  const all = texts.flat();
  const middle = mean(all);
  const squares = sumBy(
    texts,
    (values) => (sum(values) - middle * values.length) ** 2,
  );
  return texts.length > 1
    ? Math.sqrt((squares * texts.length) / (texts.length - 1)) / all.length
    : undefined;
}

function worstWindow(values: readonly number[]): { start: number; kl: number } {
  const windows = range(Math.max(1, values.length - PASSAGE_TOKENS + 1)).map(
    (start) => ({
      start,
      kl: mean(values.slice(start, start + PASSAGE_TOKENS)),
    }),
  );
  return maxBy(windows, ({ kl }) => kl) ?? { start: 0, kl: 0 };
}

/** False if the servers spell most ids differently. A few may differ in how a part of a character is shown. */
export function sharesTokenizer(reference: Logprobs, model: Logprobs): boolean {
  const pairs = zip(reference.flat(), model.flat());
  const different = pairs.filter(
    ([a, b]) =>
      a.spelling && b.spelling && a.spelling.trim() !== b.spelling.trim(),
  );
  return different.length < pairs.length / 2;
}

/** Both have scored the `texts`. */
export function damageOf(
  { id, texts: reference }: { id: string; texts: Logprobs },
  model: Logprobs,
  texts: readonly ScoredText[],
  tokenizer: Vocabulary,
): Damage {
  const pairs = zip(reference, model).map(([theirs, own]) => zip(theirs, own));
  const divergences = pairs.map((text) =>
    text.map(([theirs, own]) => divergenceAt(theirs, own)),
  );
  // A passage begins with the token before the first that is predicted.
  const shown = texts.map(({ ids, places }) =>
    [(places[0] ?? 1) - 1, ...places].flatMap((place) => ids[place] ?? []),
  );
  const passages = divergences.map(worstWindow).map(({ start, kl }, index) => ({
    // A token at either end may be a part of a character.
    text: tokenizer
      .decode(shown[index]?.slice(start, start + 1 + PASSAGE_TOKENS) ?? [])
      .replaceAll(/^\uFFFD+|\uFFFD+$/g, ""),
    kl,
  }));
  const perplexity = perplexityOf(reference);
  return {
    id,
    perplexity,
    perplexity_ratio: perplexityOf(model) / perplexity,
    perplexity_standard_error: clusteredError(
      pairs.map((text) =>
        text.map(([theirs, own]) => theirs.logprob - own.logprob),
      ),
    ),
    kl: mean(divergences.flat()),
    kl_standard_error: clusteredError(divergences),
    top1_agreement: meanBy(pairs.flat(), ([a, b]) =>
      Number(a.likeliest[0]?.[0] === b.likeliest[0]?.[0]),
    ),
    passages: orderBy(passages, ["kl"], ["desc"]).slice(0, PASSAGES),
  };
}
