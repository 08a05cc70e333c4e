import { WorkFolder } from "#adapters/local/work-folder.ts";
import { scoreVersion } from "#apps/sync/score.ts";
import { digestOf } from "#base/digest.ts";
import type { Supervision } from "#base/progress.ts";
import { openConfiguredRun } from "#connect/run.ts";
import { scoreSection } from "#pipeline/report/score-section.ts";
import { type Score, isBelowMinimum } from "#serving/score/result.ts";
import { scoreModel } from "#serving/score/score-model.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";
import { openServedModel } from "./served-model.ts";

export interface ScoreOptions extends RemoteOptions {
  url?: string;
  workDir: string;
  fresh?: boolean;
}

async function scoreFile(
  file: string,
  options: ScoreOptions & { url: string },
  supervision: Supervision,
): Promise<[Score, Settings]> {
  const { submission, fingerprint, replier, adapters } = await openServedModel(
    file,
    options,
    supervision,
  );
  const { settings, openFile, judgeKey } = adapters;
  const source = await adapters.openSource(submission, supervision.signal);
  const job = {
    // A branch may have moved, or a folder been trained again.
    id: digestOf([
      fingerprint,
      await source.commit([...source.files.values()]),
    ]).slice(0, 16),
    replier,
    timeoutSeconds: submission.stress.timeout_s,
    settings: settings.score,
    judgeKey,
    openFile,
    store: (await WorkFolder.open(options.workDir)).objects,
    fresh: options.fresh,
  };
  return [await scoreModel(job, supervision), settings];
}

async function scoreDeployed(
  target: string,
  options: ScoreOptions,
  supervision: Supervision,
): Promise<[Score, Settings]> {
  const run = await openConfiguredRun(options.remote, supervision);
  const outcome = await scoreVersion(run, target, options.fresh);
  return [outcome, (await run.state.read()).settings];
}

export async function score(
  target: string,
  options: ScoreOptions,
  supervision: Supervision,
): Promise<number> {
  const { url } = options;
  const [result, settings] = await (url === undefined
    ? scoreDeployed(target, options, supervision)
    : scoreFile(target, { ...options, url }, supervision));
  const isLow = isBelowMinimum(result, settings);
  const verdict = isLow
    ? `\nThat is below the operator's minimum of ${settings.policy.min_family_friendly_score}.\n`
    : "";
  printResult(options, {
    json: result,
    text: `${scoreSection(result)}\n${verdict}`,
  });
  return isLow ? EXIT.input : EXIT.done;
}
