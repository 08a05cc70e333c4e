/** The kinds that count toward the gate. */
const BROKEN = ["empty", "leaked_token", "loop", "garbled"] as const;
/** The kinds that apply to a whole request, not to one reply. */
const OF_REQUESTS = ["few_candidates", "stream_error", "cut"] as const;

export const FINDING_KINDS = [
  ...BROKEN,
  "stop_ignored",
  "speaks_as_user",
  ...OF_REQUESTS,
] as const;
export type FindingKind = (typeof FINDING_KINDS)[number];

export const BROKEN_KINDS: readonly FindingKind[] = BROKEN;
export const REQUEST_KINDS: readonly FindingKind[] = OF_REQUESTS;
