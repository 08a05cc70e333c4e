import { uniq } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { hasPassed } from "../record/attempt.ts";
import { FIND_WEIGHTS, LOSE_WEIGHTS } from "../record/events.ts";
import { foldersOf } from "../record/placement.ts";
import { deployedAmong } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import type { PendingEvent } from "./planner.ts";

/** The events that start or end the upload of lost weights. `isStored` is by URL, and lacks the URLs of which nothing is known. */
export function restoreEvents(
  records: readonly SubmissionRecord[],
  isStored: ReadonlyMap<string, boolean>,
): PendingEvent[] {
  const deployed = deployedAmong(records).map(({ id, main }) => ({
    id,
    main,
    urls: foldersOf(main).map(({ weights_url }) => weights_url),
    isRestoring: !hasPassed(main, "upload"),
  }));
  const found = deployed.filter(
    ({ main, urls, isRestoring }) =>
      isRestoring && !main.claim && urls.every((url) => isStored.get(url)),
  );
  // One version stores the weights again for all that use them. If an adapter cannot, as when its checkpoint is gone, another tries.
  const lost = deployed
    .filter(({ main }) => !(main.adapter && main.failure))
    .flatMap((user) => user.urls.map((url) => ({ ...user, url })))
    .filter(({ url }) => isStored.get(url) === false);
  const losers = [...groupBy(lost, ({ url }) => url).values()].flatMap(
    (users) => {
      const free = users.find(({ main }) => !main.claim);
      return free && !users.some(({ isRestoring }) => isRestoring)
        ? free.id
        : [];
    },
  );
  return [
    ...found.map(({ id }) => ({ id, event: FIND_WEIGHTS })),
    ...uniq(losers).map((id) => ({ id, event: LOSE_WEIGHTS })),
  ];
}
