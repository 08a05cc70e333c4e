import { omit } from "es-toolkit";
import { jsonText, parseJson } from "#base/documents/parse-json.ts";
import { orElse } from "#base/tolerate.ts";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import {
  ROUTING_KEY,
  routingSchema,
} from "#pipeline/arena/leaderboard/routing.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";
import type { SyncRun } from "./run.ts";

/** The longest that a dead or hanging store can delay the deletion of a service. */
const STORE_TIMEOUT_MS = 10_000;

/**
 * Writes the gateway's routing table to the store, and returns any problem. Jobs write without
 * a lock, so each repeats until its last write matches the latest records.
 */
export function publishRouting(run: SyncRun): Promise<string[]> {
  const publish = async (signal: AbortSignal): Promise<string[]> => {
    for (let written: string | undefined; ;) {
      const tip = await run.state.read();
      const { clusters, store: shared } = tip.settings;
      const store = await run.connect(tip).openObjects(signal);
      const stored = written ?? (await store.read(ROUTING_KEY));
      const text = jsonText(
        routingOf(
          tip,
          ({ service }) => ({
            ...omit(clusters[service.cluster]?.store ?? shared, ["role_arn"]),
            url: service.weights_url,
          }),
          parseJson(stored ?? "", routingSchema)?.names,
        ),
      );
      if (text === stored) {
        return [];
      }
      await store.write(ROUTING_KEY, text);
      written = text;
    }
  };
  return orElse(
    run.signal,
    () => askStore(publish, run.signal, STORE_TIMEOUT_MS),
    (cause) => [`Could not update the gateway's routing. ${cause}`],
  );
}
