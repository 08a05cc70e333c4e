import { omit } from "es-toolkit";
import type { Tip } from "#adapters/git/git-state.ts";
import { jsonText, parseJson } from "#base/documents/parse-json.ts";
import { orElse, tolerate } from "#base/tolerate.ts";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import {
  ROUTING_KEY,
  routingSchema,
} from "#pipeline/arena/leaderboard/routing.ts";
import type { PendingEvent } from "#pipeline/planner/planner.ts";
import { publishedEvents } from "#pipeline/planner/services.ts";
import { note } from "#pipeline/record/events.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";
import { storeOf } from "#serving/manifest/cluster-spec.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

/** The longest that a dead or hanging store can delay the teardown of a version. */
const STORE_TIMEOUT_MS = 10_000;

/** Jobs write without a lock, so each repeats until its last write matches the latest records. Returns the tip that has those. */
async function write(run: SyncRun, signal: AbortSignal): Promise<Tip> {
  for (let written: string | undefined; ;) {
    const tip = await run.state.read();
    const store = await run.connect(tip).openObjects(signal);
    const stored = written ?? (await store.read(ROUTING_KEY));
    const text = jsonText(
      routingOf(
        tip,
        ({ service }) => ({
          ...omit(storeOf(tip.settings, service.cluster), ["role_arn"]),
          url: service.weights_url,
        }),
        parseJson(stored ?? "", routingSchema)?.names,
      ),
    );
    if (text === stored) {
      return tip;
    }
    await store.write(ROUTING_KEY, text);
    written = text;
  }
}

/** Writes the gateways' routing table to the store, and notes the outcome in the records. Returns any problem. */
export async function publishRouting(run: SyncRun): Promise<string[]> {
  let routing_failure: string | undefined;
  const published = await orElse(
    run.signal,
    () =>
      askStore((signal) => write(run, signal), run.signal, STORE_TIMEOUT_MS),
    (cause) =>
      void (routing_failure = `Could not update the gateway's routing. ${cause}`),
  );
  const { records } = published ?? (await run.state.known());
  const events: PendingEvent[] = [
    ...(published
      ? publishedEvents(published.services, new Date().toISOString())
      : []),
    ...deployedAmong(records)
      .filter((record) =>
        record.routing_failure
          ? published
          : !published && record.updated?.run === run.id,
      )
      .map(({ id }) => ({
        id,
        event: note("note whether it is routed", { routing_failure }),
      })),
  ];
  if (events.length > 0) {
    await update(run, () => ({ events }));
  }
  return routing_failure ? [routing_failure] : [];
}

/** A `catch` handler for a plan. A key that paddock.yaml has dropped is revoked even if the plan fails or is on hold. */
export function publishAnyway(
  run: SyncRun,
): (error: unknown) => Promise<never> {
  return async (error) => {
    await tolerate(run, () => publishRouting(run));
    throw error;
  };
}
