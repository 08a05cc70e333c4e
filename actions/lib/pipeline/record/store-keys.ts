// Where the store keeps what it knows about versions by their ids.

/** These two have a folder for each id. */
export const RESULTS = "results/";
export const SCORES = "scores/";

export function keyOfResult(id: string, prefix = ""): string {
  return `${RESULTS}${id}/${prefix}${new Date().toISOString().replaceAll(/[-:]|\.\d+/g, "")}.json`;
}

export const ROUTING_KEY = "arena/routing.json";
export const SINGLE_VOTES = "arena/votes/single/";
export const SUMMARY_KEY = "arena/votes/summary.json";
export const SEGMENTS = "arena/votes/segments/";

export const WAKE_NOTES = "arena/wake/";

/** Each gateway's note of when apps last called each version. It lies where a gateway may write. */
export const USE_NOTES = `${WAKE_NOTES}use/`;

/** A gateway's note that an idle version is wanted. It names one sleep, so a late note wakes nothing later. */
export function keyOfWakeNote(id: string, idleSince: string): string {
  return `${WAKE_NOTES}${id}-${Date.parse(idleSince)}`;
}

export function keyOfSegment(number: number): string {
  return `${SEGMENTS}${String(number).padStart(9, "0")}.json`;
}
