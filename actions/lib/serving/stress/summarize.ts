// Computes the statistics of a round or a load level from its requests.

import { mean, meanBy, uniq } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { percentilesOf, standardError } from "#base/statistics.ts";
import { type Batch, type Exchange, thinkingTokensOf } from "./generator.ts";
import type { Level, Round, Spread, Tally } from "./result.ts";

/** Concurrent requests have correlated latencies, so the standard error is computed from batch means. */
export const ERROR_BATCHES = 4;
/** Limits the distinct error messages in a record, since each may contain a unique id. */
const MOST_MESSAGES = 20;

function spreadOf(values: readonly number[]): Spread {
  const { 50: p50 = 0, 90: p90 = 0, 99: p99 = 0 } = percentilesOf(values);
  return { p50, p90, p99 };
}

function errorsOf(exchanges: readonly Exchange[]): Tally["errors"] {
  const errors = exchanges.flatMap(({ error }) => error ?? []);
  const messages = uniq(errors.map(({ message }) => message));
  const named = new Set(messages.slice(0, MOST_MESSAGES));
  return [...groupBy(errors, ({ kind }) => kind)].flatMap(([kind, own]) =>
    [
      ...groupBy(own, ({ message }) =>
        named.has(message) ? message : "others of this kind",
      ),
    ].map(([message, { length }]) => ({ kind, message, count: length })),
  );
}

function thinkingOf(answered: readonly Exchange[]): Pick<Tally, "thinking"> {
  const all = answered.filter(({ candidates }) => candidates[0]?.reasoning);
  const spread = (
    of: (one: Exchange) => number | undefined,
  ): Spread | undefined => {
    const values = all.flatMap((one) => of(one) ?? []);
    return values.length > 0 ? spreadOf(values) : undefined;
  };
  const thinking = {
    tokens: spread(thinkingTokensOf),
    cut_off: all.filter(({ is_thinking_cut }) => is_thinking_cut).length,
    first_answer_token_s: spread(({ answer_s }) => answer_s),
  };
  return all.length > 0 ? { thinking } : {};
}

function tallyOf(exchanges: readonly Exchange[]): Tally {
  const answered = exchanges.filter(({ error }) => !error);
  const usages = answered.flatMap(({ usage }) => usage ?? []);
  const firstToken = answered.flatMap(
    ({ first_token_s }) => first_token_s ?? [],
  );
  const perToken = answered.flatMap(({ per_token_s }) => per_token_s ?? []);
  return {
    requests: exchanges.length,
    failed: exchanges.length - answered.length,
    errors: errorsOf(exchanges),
    ...(usages.length > 0 && {
      prompt_tokens: meanBy(usages, (usage) => usage.prompt_tokens),
      completion_tokens: meanBy(usages, (usage) => usage.completion_tokens),
    }),
    ...(firstToken.length > 0 && { first_token_s: spreadOf(firstToken) }),
    ...(perToken.length > 0 && { per_token_s: spreadOf(perToken) }),
    ...thinkingOf(answered),
  };
}

export function roundOf(exchanges: readonly Exchange[]): Round {
  const latencies = exchanges.map(({ seconds }) => seconds);
  return {
    ...tallyOf(exchanges),
    latencies_s: latencies,
    percentiles: percentilesOf(latencies),
    mean_s: mean(latencies),
  };
}

/** Timings cover only the measured requests. Failures of unmeasured requests count too. */
export function levelOf(
  load: number,
  { measured, others, requestsPerSecond, busy }: Batch,
): Omit<Level, "met_limit"> {
  const latencies = measured.map(({ seconds }) => seconds);
  const batches = groupBy(latencies.entries(), ([index]) =>
    Math.floor((index * ERROR_BATCHES) / latencies.length),
  );
  const means = [...batches.values()].map((batch) =>
    meanBy(batch, ([, seconds]) => seconds),
  );
  const tally = tallyOf([...measured, ...others.filter(({ error }) => error)]);
  return {
    ...tally,
    load,
    latency_s: spreadOf(latencies),
    requests_per_s: requestsPerSecond,
    relative_error:
      means.length < ERROR_BATCHES ? 1 : standardError(means) / mean(means),
    tokens_per_s:
      tally.completion_tokens && tally.completion_tokens * requestsPerSecond,
    lag_s: spreadOf(measured.map(({ lag_s }) => lag_s)),
    generator_busy: busy,
  };
}
