import { groupBy } from "#base/grouping.ts";
import { hasPassed } from "../record/attempt.ts";
import { FIND_WEIGHTS, LOSE_WEIGHTS } from "../record/events.ts";
import { deployedAmong } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import type { PendingEvent } from "./planner.ts";

/** The events that start or end the upload of lost weights. `isStored` is by URL, and lacks the URLs of which nothing is known. */
export function restoreEvents(
  records: readonly SubmissionRecord[],
  isStored: ReadonlyMap<string, boolean>,
): PendingEvent[] {
  const byUrl = groupBy(
    deployedAmong(records),
    ({ main }) => main.service.weights_url,
  );
  return [...isStored].flatMap(([url, isComplete]): PendingEvent[] => {
    const users = byUrl.get(url) ?? [];
    const restoring = users.filter(({ main }) => !hasPassed(main, "upload"));
    if (isComplete) {
      return restoring.flatMap(({ id, main }) =>
        main.claim ? [] : { id, event: FIND_WEIGHTS },
      );
    }
    // One version stores the weights again for all that use them.
    const free = users.find(({ main }) => !main.claim);
    return free && restoring.length === 0
      ? [{ id: free.id, event: LOSE_WEIGHTS }]
      : [];
  });
}
