import { chunk, partition, sortBy } from "es-toolkit";
import pMap from "p-map";
import type { ObjectStore } from "#base/object-store.ts";
import { MINUTE_MS } from "#base/units.ts";
import { VoteArchive, addVotes, type VoteTotals } from "./vote-archive.ts";
import {
  SINGLE_VOTES,
  keyOfVote,
  readStored,
  voteSchema,
  type Vote,
} from "./vote.ts";

const PARALLEL_REQUESTS = { concurrency: 32 };
const VOTES_PER_SEGMENT = 10_000;
/** A single vote is what refuses a second one, so it outlasts its battle by more than clocks differ. */
const CLOCK_MARGIN_MS = 10 * MINUTE_MS;

async function readSingles(store: ObjectStore): Promise<Vote[]> {
  const objects = await store.list(SINGLE_VOTES);
  const votes = await pMap(
    objects.filter(({ key }) => key.endsWith(".json")),
    ({ key }) => readStored(store, key, voteSchema),
    PARALLEL_REQUESTS,
  );
  return votes.filter((vote) => vote !== undefined);
}

/**
 * Counts every vote that was acknowledged before the call, once. With `compacts`, the votes on
 * battles that closed before `now` (in ms) move into segments. It may be killed, or run twice at once.
 */
export async function readVotes(
  store: ObjectStore,
  { compacts, now }: { compacts: boolean; now: number },
): Promise<VoteTotals> {
  // In this order, a vote that another job moves meanwhile is seen in its new place.
  const singles = await readSingles(store);
  const archive = await VoteArchive.open(store);

  const [due, recent] = partition(
    singles,
    ({ expires_ms }) => compacts && expires_ms + CLOCK_MARGIN_MS <= now,
  );
  for (const votes of chunk(sortBy(due, ["expires_ms"]), VOTES_PER_SEGMENT)) {
    await archive.include(votes);
    await pMap(
      votes,
      (vote) => store.remove(keyOfVote(vote)),
      PARALLEL_REQUESTS,
    );
  }
  if (compacts) {
    await archive.summarize();
  }

  addVotes(archive.totals, await archive.missing(recent));
  return archive.totals;
}
