import { remember } from "#base/remember.ts";
import { prompterOf } from "#model/prompt/build-prompt.ts";
import { type ModelTokenizer, loadTokenizer } from "#model/prompt/tokenizer.ts";
import { isGathered } from "#model/weights/adapter/open-model.ts";
import { storedFiles } from "#model/weights/store/stored-files.ts";
import type { Service } from "#serving/manifest/service.ts";
import { type Served, profileOf } from "#serving/replies/profile.ts";
import { Replier } from "#serving/replies/replier.ts";
import { deployedNamed } from "../record/named.ts";
import type { RunningAttempt, SubmissionRecord } from "../record/record.ts";
import type { Adapters } from "./adapters.ts";

export interface OpenedReplier {
  replier: Replier;
  tokenizer: ModelTokenizer;
}

/** By the URL of the weights, for the adapters of one base. */
const storedTokenizers = new Map<string, Promise<ModelTokenizer>>();

/**
 * The tokenizer is read from the model at `submission.revision`. If the model is in a bucket, or
 * has several sources, it is read from the service's weights: trainers delete their checkpoints.
 */
export async function openReplier(
  served: Served & { service: Service },
  {
    settings,
    openSource,
    openStore,
  }: Pick<Adapters, "settings" | "openSource" | "openStore">,
  signal: AbortSignal,
): Promise<OpenedReplier> {
  const { submission, service } = served;
  const load = async (): Promise<ModelTokenizer> =>
    loadTokenizer(
      isGathered(submission)
        ? await storedFiles(await openStore({ service }, signal))
        : await openSource(submission, signal),
    );
  const tokenizer = await (service.adapters
    ? remember(storedTokenizers, service.weights_url, load).catch(load)
    : load());
  const replier = new Replier(
    profileOf(served, settings),
    prompterOf(tokenizer),
  );
  return { replier, tokenizer };
}

/** The deployed version that an id, a name or a file means. Its submission is pinned to the model's commit. */
export function findDeployed(
  records: readonly SubmissionRecord[],
  target: string,
): RunningAttempt & Pick<SubmissionRecord, "id" | "fingerprint"> {
  const {
    id,
    fingerprint,
    model,
    main: serving,
  } = deployedNamed(records, target);
  const revision = model?.commit ?? serving.submission.revision;
  return {
    ...serving,
    id,
    fingerprint,
    submission: { ...serving.submission, revision },
  };
}
