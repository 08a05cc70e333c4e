// Reads the deployed services' counters, notes their use, and stops the versions that are idle.

import pMap from "p-map";
import { tolerate } from "#base/tolerate.ts";
import { idleLimits } from "#pipeline/planner/idle.ts";
import type { RepoState } from "#pipeline/planner/planner.ts";
import { probeEvents, useEvents, watchedAmong } from "#pipeline/planner/use.ts";
import { liveServices } from "#pipeline/record/queries.ts";
import { type Reading, readCounters } from "#serving/replies/counters.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const PARALLEL_READINGS = 8;

/** The readings of the watched services, or of only one, by name. */
async function readServices(
  repo: RepoState,
  only?: string,
): Promise<Map<string, Reading | undefined>> {
  const urls = new Map(
    watchedAmong(repo).map(({ serving }) => [
      serving.service.name,
      serving.endpoint.url,
    ]),
  );
  const readings = await pMap(
    liveServices(repo.records).values(),
    async ({ name, replicas }) => {
      const url = urls.get(name);
      return url !== undefined && name === (only ?? name)
        ? [[name, await readCounters(url, replicas)] as const]
        : [];
    },
    { concurrency: PARALLEL_READINGS },
  );
  return new Map(readings.flat());
}

/** Returns a problem for each healthy version that should go idle some day, but whose counters cannot be read. */
export async function watchUse(run: SyncRun, only?: string): Promise<string[]> {
  const tip = await run.state.known();
  const readings = await readServices(tip, only);
  if (readings.size === 0) {
    return [];
  }
  await update(run, (latest) => ({ events: useEvents(latest, readings) }));
  const limitOf = idleLimits(tip);
  return watchedAmong(tip)
    .filter(
      (record) =>
        !readings.get(record.serving.service.name) &&
        limitOf(record) < Infinity &&
        !record.unhealthy &&
        !record.candidate,
    )
    .map(
      ({ id, serving }) =>
        `${id} cannot go idle, because ${serving.endpoint.url}/metrics does not give vLLM's counters for every replica. Check that this address passes /metrics, and spreads connections over the replicas.`,
    );
}

/** Call this before Paddock sends its own requests to a service, and its result after them, so that they do not count as use. */
export async function pauseUse(
  run: SyncRun,
  service: string,
): Promise<() => Promise<void>> {
  const read = async (): Promise<Reading | undefined> =>
    (await readServices(await run.state.known(), service)).get(service);
  const before = await read();
  return () =>
    tolerate(run, async () => {
      const after = await read();
      if (after) {
        await update(run, (tip) => ({
          events: probeEvents(tip, service, before, after),
        }));
      }
    });
}
