// Asks vLLM how likely it finds each token of a text.

import { memoize, orderBy } from "es-toolkit";
import pLimit from "p-limit";
import * as z from "zod";
import { PlatformError } from "#base/errors.ts";
import { postJson } from "#base/io/json-post.ts";
import type { Supervision } from "#base/progress.ts";
import { retry } from "#base/retry.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import { mapRequests } from "../replies/map-requests.ts";

/** vLLM's default for --max-logprobs. */
export const LIKELIEST = 20;
/** The logits of one text can take half a gigabyte of the GPU's memory. */
const CONCURRENCY = 2;
const TIMEOUT_S = 300;

/** What a model predicts at one position of a text. Logarithms are natural. */
const positionSchema = z.object({
  /** Of the token that the text has there. */
  logprob: z.number(),
  /** Token ids with their log-probabilities, the likeliest first. */
  likeliest: z.array(z.tuple([z.int(), z.number()])),
});

/** For each text, a position for each token after its first. */
export const logprobsSchema = z.array(z.array(positionSchema));

export interface Position extends z.infer<typeof positionSchema> {
  /** The text's token, as the server spells it. It is not stored. */
  spelling?: string;
}

export type Logprobs = Position[][];

const entrySchema = z.object({
  logprob: z.number(),
  decoded_token: z.string().nullish(),
});
const answerSchema = z.object({
  choices: z.tuple([
    z.object({
      prompt_logprobs: z
        .array(z.record(z.string(), entrySchema).nullable())
        .nullish(),
    }),
  ]),
});

/** By the server's URL, since several of its adapters may be scored at once. */
const limitAt = memoize((_url: string) => pLimit(CONCURRENCY));

export async function scoreText(
  { url, model }: Endpoint,
  ids: readonly number[],
  signal: AbortSignal,
): Promise<Position[]> {
  const fix = `Use a vLLM server of this model, with --max-logprobs of at least ${LIKELIEST}.`;
  const call = {
    url: `${url}/v1/completions`,
    // Token ids make sure that two servers score the same tokens.
    body: { model, prompt: ids, max_tokens: 1, prompt_logprobs: LIKELIEST },
    schema: answerSchema,
    subject: "The model",
    fix,
  };
  const { choices } = await retry(
    () =>
      limitAt(url)(postJson<z.infer<typeof answerSchema>>, call, {
        timeoutSeconds: TIMEOUT_S,
        signal,
      }),
    signal,
  );
  return ids.slice(1).map((id, index) => {
    const entries = choices[0].prompt_logprobs?.[index + 1];
    const actual = entries?.[id];
    if (!entries || actual === undefined) {
      throw new PlatformError(
        `The server at ${url} gives no log-probabilities of a prompt.`,
        { fix },
      );
    }
    // The actual token is listed even if it is not among the likeliest.
    const all = Object.entries(entries).map(
      ([key, { logprob }]): [number, number] => [Number(key), logprob],
    );
    return {
      logprob: actual.logprob,
      spelling: actual.decoded_token ?? undefined,
      likeliest: orderBy(all, [1], ["desc"]).slice(0, LIKELIEST),
    };
  });
}

export function scoreTexts(
  endpoint: Endpoint,
  texts: readonly (readonly number[])[],
  supervision: Supervision,
): Promise<Logprobs> {
  return mapRequests(
    texts,
    { label: `Scoring the texts on ${endpoint.url}`, concurrency: CONCURRENCY },
    (ids) => scoreText(endpoint, ids, supervision.signal),
    supervision,
  );
}
