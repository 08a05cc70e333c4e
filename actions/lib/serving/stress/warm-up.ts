// Sends requests until latency has settled on every replica.

import { median } from "es-toolkit";
import type { Exchange } from "./generator.ts";
import type { StressResult } from "./result.ts";
import { roundOf } from "./summarize.ts";

const SHORTEST_STREAK = 5;
/** The accepted chance of missing a cold replica, if requests go to replicas at random. */
const MISS_CHANCE = 0.05;
const MOST_STREAKS = 5;
const COLD_FACTOR = 2;
/** Smaller latency differences are treated as noise. */
const JITTER_S = 0.05;
/** After this many failures in a row, the server is broken and not just cold. */
const MOST_FAILURES = 3;

/** How many warm requests in a row show that no replica is cold. */
export function streakFor(replicas: number): number {
  const needed = Math.log(MISS_CHANCE) / Math.log(1 - 1 / replicas);
  return Math.max(SHORTEST_STREAK, Math.ceil(needed));
}

/** Whether a request was much slower than the fastest of `peers` (same prompt), other than by a longer reply. */
function isCold(
  { seconds, first_token_s, per_token_s = 0 }: Exchange,
  peers: readonly Exchange[],
): boolean {
  const answered = peers.filter(({ error }) => !error);
  const isSlow = (own: number, key: "seconds" | "first_token_s"): boolean =>
    own >
    COLD_FACTOR * Math.min(...answered.flatMap((peer) => peer[key] ?? [])) +
      JITTER_S;
  const perTokenP50 = median(
    answered.flatMap((peer) => peer.per_token_s ?? []),
  );
  return (
    isSlow(seconds, "seconds") &&
    (first_token_s === undefined ||
      isSlow(first_token_s, "first_token_s") ||
      per_token_s > COLD_FACTOR * perTokenP50)
  );
}

function hasSettled(exchanges: readonly Exchange[], replicas: number): boolean {
  const streak = exchanges.slice(-streakFor(replicas));
  return (
    streak.length === streakFor(replicas) &&
    streak.every((one) => !one.error && !isCold(one, streak))
  );
}

export async function warmUp(
  send: (index: number) => Promise<Exchange>,
  replicas: number,
): Promise<StressResult["warm_up"]> {
  const streak = streakFor(replicas);
  const exchanges: Exchange[] = [];
  const shouldGiveUp = (): boolean =>
    exchanges.length >= MOST_STREAKS * streak ||
    (exchanges.length >= MOST_FAILURES &&
      exchanges.slice(-MOST_FAILURES).every(({ error }) => error));
  while (!hasSettled(exchanges, replicas) && !shouldGiveUp()) {
    exchanges.push(await send(exchanges.length));
  }
  const last = exchanges.slice(-streak);
  const cold_s = exchanges
    .filter((one) => isCold(one, last))
    .map(({ seconds }) => seconds);
  const settled = hasSettled(exchanges, replicas);
  return { ...roundOf(exchanges), settled, cold_s };
}
