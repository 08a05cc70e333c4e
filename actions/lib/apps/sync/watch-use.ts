// Reads the services' counters, notes their use, and stops the versions that are idle.

import pMap from "p-map";
import { tolerate } from "#base/tolerate.ts";
import { idleLimits } from "#pipeline/planner/idle.ts";
import {
  probeEvent,
  useEvents,
  watchedServices,
} from "#pipeline/planner/use.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import type { ServiceRecord } from "#pipeline/record/service-record.ts";
import { type Reading, readCounters } from "#serving/replies/counters.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const PARALLEL_READINGS = 64;

function read({
  endpoint,
  spec,
  raised_to,
}: ServiceRecord): Promise<Reading | undefined> {
  return readCounters(endpoint?.url ?? "", raised_to ?? spec.replicas);
}

/** Returns a problem for each healthy version that should go idle some day, but whose counters cannot be read. */
export async function watchUse(run: SyncRun, only?: string): Promise<string[]> {
  const tip = await run.state.known();
  const watched = watchedServices(tip, Date.now()).filter(
    ({ spec }) => spec.name === (only ?? spec.name),
  );
  const readings = new Map(
    await pMap(
      watched,
      async (service) => [service.spec.name, await read(service)] as const,
      { concurrency: PARALLEL_READINGS },
    ),
  );
  if (readings.size > 0) {
    await update(run, (latest) => ({ events: useEvents(latest, readings) }));
  }
  const unread = new Set(
    watched.flatMap(({ spec, unhealthy }) =>
      (unhealthy ?? readings.get(spec.name)) ? [] : spec.name,
    ),
  );
  const limitOf = idleLimits(tip);
  return deployedAmong(tip.records)
    .filter(
      (record) =>
        unread.has(record.main.service.name) &&
        limitOf(record) < Infinity &&
        !record.move,
    )
    .map(
      ({ id, main }) =>
        `${id} cannot go idle, because ${main.endpoint.url}/metrics does not give vLLM's counters for every replica. Check that this address passes /metrics, and spreads connections over the replicas.`,
    );
}

/** Call this before Paddock sends its own requests to a service, and its result after them, so that they do not count as use. */
export async function pauseUse(
  run: SyncRun,
  name: string,
): Promise<() => Promise<void>> {
  const readNow = async (): Promise<Reading | undefined> => {
    const service = watchedServices(await run.state.known(), Infinity).find(
      ({ spec }) => spec.name === name,
    );
    return service && read(service);
  };
  const before = await readNow();
  return () =>
    tolerate(run, async () => {
      const after = await readNow();
      if (after) {
        await update(run, () => ({
          events: [probeEvent(name, before, after)],
        }));
      }
    });
}
