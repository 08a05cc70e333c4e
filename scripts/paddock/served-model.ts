// The model that a subcommand talks to: a deployed version, or a submission file served by the user's own server.

import { filesBeside } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { bucketAdapters } from "#connect/adapters.ts";
import { openTerminalRun } from "#connect/run.ts";
import type { Adapters } from "#pipeline/stages/adapters.ts";
import { findDeployed, openReplier } from "#pipeline/stages/open-replier.ts";
import { discoverEndpoint } from "#serving/replies/completions.ts";
import type { Replier } from "#serving/replies/replier.ts";
import { readSettings } from "#spec/settings/read-settings.ts";
import { loadModelSubmission } from "#spec/submission/load-submission.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";
import type { CommonOptions } from "./frame.ts";

export interface ServedModel extends Fingerprinted<ModelSubmission> {
  replier: Replier;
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
  const endpoint = await discoverEndpoint(options.url, signal);
  return {
    submission,
    fingerprint,
    adapters,
    replier: await openReplier({ submission, endpoint }, adapters, signal),
  };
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
    replier: await openReplier(record, adapters, run.signal),
  };
}
