import { excerpt } from "../../base/documents/printable.ts";
import { orElse } from "../../base/tolerate.ts";
import {
  publishableAmong,
  repoToPublish,
} from "../../pipeline/planner/publication.ts";
import { latestAttempt } from "../../pipeline/record/attempts.ts";
import { advance } from "./announce.ts";
import type { SyncRun } from "./run.ts";

const LONGEST_FAILURE = 1000;

/** Publishes the weights of one leg, and notes the outcome on its records. It gives the failure, if any. */
export async function publish(
  run: SyncRun,
  ids: readonly string[],
): Promise<string | undefined> {
  const tip = await run.state.read();
  const records = publishableAmong(
    tip.records.filter(({ id }) => ids.includes(id)),
    tip.settings,
  );
  const [first] = records;
  const repo = first && repoToPublish(first, tip.settings);
  const { weights, service, submission } = first ? latestAttempt(first) : {};
  if (!repo || !weights || !service || !submission) {
    return undefined;
  }
  const failure = await orElse(
    run.signal,
    async () => {
      await run
        .connect(tip)
        .publish({ weights, service }, submission.model_repo, run);
      return undefined;
    },
    (cause) => excerpt(cause, LONGEST_FAILURE),
  );
  const event = { type: "published", publication: { repo, failure } } as const;
  await advance(run, () => ({
    events: records.map(({ id }) => ({ id, event })),
  }));
  return failure;
}
