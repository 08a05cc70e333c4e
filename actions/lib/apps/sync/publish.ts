import { excerpt } from "#base/documents/printable.ts";
import { orElse } from "#base/tolerate.ts";
import { publishableAmong } from "#pipeline/planner/publication.ts";
import { note } from "#pipeline/record/events.ts";

import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const MAX_FAILURE_LENGTH = 1000;

/** Publishes the weights that these versions share, and records the outcome. Returns the error message, if any. */
export async function publish(
  run: SyncRun,
  ids: readonly string[],
): Promise<string | undefined> {
  const tip = await run.state.known();
  const publishable = publishableAmong(
    tip.records.filter(({ id }) => ids.includes(id)),
    tip.settings,
  );
  if (publishable[0] === undefined) {
    return undefined;
  }
  const { repo, placement, model_repo } = publishable[0];
  const failure = await orElse(
    run.signal,
    async () => {
      await run.connect(tip).publish(placement, model_repo, run);
      return undefined;
    },
    (cause) => excerpt(cause, MAX_FAILURE_LENGTH),
  );
  const event = note("note the Hub repo", { publication: { repo, failure } });
  await update(run, () => ({
    events: publishable.map(({ id }) => ({ id, event })),
  }));
  return failure;
}
