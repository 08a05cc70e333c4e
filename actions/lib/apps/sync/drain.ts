// Waits for the gateways to stop using the services that edits have replaced.

import { setTimeout as sleep } from "node:timers/promises";
import type { PendingEvent } from "#pipeline/planner/planner.ts";
import { drainingServices } from "#pipeline/record/queries.ts";
import { isQuiet } from "#serving/replies/counters.ts";
import { streakFor } from "#serving/stress/warm-up.ts";
import { publishRouting } from "./publish-routing.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

/** A gateway's polls are further apart than poll_s by the time that one takes. */
const POLL_FACTOR = 1.2;
const READING_INTERVAL_MS = 100;

/** Several readings, since each reaches one replica. */
async function hasNoOpenReply(
  url: string,
  replicas: number,
  signal: AbortSignal,
): Promise<boolean> {
  for (let reading = 0; reading < streakFor(replicas); reading += 1) {
    await sleep(READING_INTERVAL_MS, undefined, { signal });
    if (!(await isQuiet(url))) {
      return false;
    }
  }
  return true;
}

/** Returns a function to poll, which ends the drains that are over and says whether any is left. */
export function drainWatcher(run: SyncRun): () => Promise<boolean> {
  const unroutedMs = new Map<string, number>();
  return async () => {
    const { records, settings } = await run.state.known();
    const services = [...drainingServices(records).values()];
    if (services.length === 0) {
      return false;
    }
    const routed = services.filter(({ name }) => !unroutedMs.has(name));
    if (routed.length > 0 && (await publishRouting(run)).length === 0) {
      for (const { name } of routed) {
        unroutedMs.set(name, performance.now());
        run.progress.note(`Waiting for the gateways to stop using ${name}.`);
      }
    }
    const polledMs =
      performance.now() - settings.gateway.poll_s * 1000 * POLL_FACTOR;
    const events: PendingEvent[] = [];
    for (const { name: service, replicas, url } of services) {
      if (
        (unroutedMs.get(service) ?? Infinity) < polledMs &&
        (await hasNoOpenReply(url, replicas, run.signal))
      ) {
        const owners = records.filter(
          ({ draining }) => draining?.service === service,
        );
        const event = { type: "drained", service } as const;
        events.push(...owners.map(({ id }) => ({ id, event })));
      }
    }
    // The planner also ends a drain that has run out of time, or that a revert has overruled.
    return (
      drainingServices((await update(run, () => ({ events }))).records).size > 0
    );
  };
}
