import { InputError } from "../../base/errors.ts";
import { loadTokenizer } from "../../model/prompt/tokenizer.ts";
import type { Endpoint } from "../../serving/manifest/endpoint.ts";
import { Replier } from "../../serving/replies/replier.ts";
import { rewardModelOf } from "../../spec/settings/reward-schema.ts";
import type { ModelSubmission } from "../../spec/submission/submission.ts";
import type { SubmissionRecord } from "../record/record.ts";
import type { Adapters } from "./adapters.ts";

/** `submission.revision` is where its tokenizer is read. */
export async function openReplier(
  { submission, endpoint }: { submission: ModelSubmission; endpoint: Endpoint },
  { settings, openSource }: Pick<Adapters, "settings" | "openSource">,
  signal: AbortSignal,
): Promise<Replier> {
  return new Replier({
    endpoint,
    submission,
    tokenizer: await loadTokenizer(await openSource(submission, signal)),
    reward: rewardModelOf(settings.reward_models, submission.reward_model),
  });
}

/** The version that an id or a file means, while it serves. Its submission is pinned to its commit. */
export function findDeployed(
  records: readonly SubmissionRecord[],
  target: string,
): SubmissionRecord & { endpoint: Endpoint } {
  const named = records.filter(
    ({ id, file }) => id === target || file === target,
  );
  const record = named.find(({ status }) => status === "deployed");
  if (record?.endpoint === undefined) {
    throw new InputError(
      named[0]
        ? `${target} is ${named.at(-1)?.status}, not deployed.`
        : `No record has the id or the file ${target}.`,
      {
        fix: "paddock status lists what is deployed. For a server of your own, name a file and add --url.",
      },
    );
  }
  const { submission, model, endpoint } = record;
  return {
    ...record,
    endpoint,
    submission: {
      ...submission,
      revision: model?.commit ?? submission.revision,
    },
  };
}
