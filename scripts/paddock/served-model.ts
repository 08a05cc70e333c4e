// The model that a subcommand talks to: a deployed version, or a submission file served by the user's own server.

import { filesBeside } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { bucketAdapters } from "#connect/adapters.ts";
import { openTerminalRun } from "#connect/run.ts";
import { prompterOf } from "#model/prompt/build-prompt.ts";
import { readModelDefaults } from "#model/prompt/model-defaults.ts";
import { loadTokenizer } from "#model/prompt/tokenizer.ts";
import type { Adapters } from "#pipeline/stages/adapters.ts";
import {
  type OpenedReplier,
  findDeployed,
  openReplier,
} from "#pipeline/stages/open-replier.ts";
import { withParsers } from "#serving/manifest/parsers.ts";
import { discoverEndpoint } from "#serving/replies/completions.ts";
import { profileOf } from "#serving/replies/profile.ts";
import { Replier } from "#serving/replies/replier.ts";
import { readSettings } from "#spec/settings/read-settings.ts";
import { loadModelSubmission } from "#spec/submission/load-submission.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";
import type { CommonOptions } from "./frame.ts";

export interface ServedModel
  extends Fingerprinted<ModelSubmission>, OpenedReplier {
  adapters: Omit<Adapters, "serving">;
}

export async function openServedModel(
  file: string,
  options: CommonOptions & { url: string },
  { progress, signal }: Supervision,
): Promise<ServedModel> {
  const settings = await readSettings(options.config);
  const { submission, fingerprint } = await loadModelSubmission(
    file,
    settings,
    progress,
  );
  const adapters = bucketAdapters(settings, filesBeside(file));
  const { context_tokens, ...endpoint } = await discoverEndpoint(
    options.url,
    signal,
  );
  const source = await adapters.openSource(submission, signal);
  const tokenizer = await loadTokenizer(source);
  const { defaults: model_defaults } = await readModelDefaults(
    source,
    tokenizer,
  );
  // The server's flags are not known, so it is taken to have only the parsers that the file names.
  const service = {
    context_tokens,
    vllm_args: withParsers([], submission.serving, {}),
  };
  const profile = profileOf(
    { submission, model_defaults, endpoint, service },
    settings,
  );
  const replier = new Replier(profile, prompterOf(tokenizer));
  return { submission, fingerprint, adapters, replier, tokenizer };
}

export async function openDeployedModel(
  target: string,
  remote: string,
  supervision: Supervision,
): Promise<ServedModel> {
  const run = await openTerminalRun(remote, supervision);
  const tip = await run.state.read();
  const record = findDeployed(tip.records, target);
  const adapters = run.connect(tip);
  return {
    ...record,
    adapters,
    ...(await openReplier(record, adapters, run.signal)),
  };
}
